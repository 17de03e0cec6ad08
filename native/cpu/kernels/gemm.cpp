// c = activation(a · b + bias), batched. Bound by the FMA units, or by reading b when a has few rows.
//
// Each task owns a rectangle of c, so threads share nothing and never wait for one another. It packs a block of b into
// its own L2 and runs its rows of a past it: in place if it can, and otherwise through a packed copy.
// With few rows, packing b would cost more than the product, so b is read where it lies. a and b are stored as S. If
// that is bfloat16 they are paired as they are packed, or where pairs are no faster, widened.
#include "cpu/kernels/pairs.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kFewRows = 16;

// A deeper block of b means fewer passes over c, but must be narrower to fit L2. Six rows of a this long fit L1.
Index block_depth(const Gemm& g) {
  const int columns = g.c.rank - 1;
  // Few rows cost little to pass over, and then b is best copied in long runs.
  if (g.c.shape[columns - 1] <= 64 && g.b.strides[columns] == 1) return 128;
  // The columns of a transposed a are often a power of two apart, and then share so few sets of L2 that no more fit.
  return g.a.strides[columns] == 1 && l2_bytes() >= 1 << 20 ? 512 : 256;
}

template <class S>
constexpr bool kPairable = kPairs&& std::is_same_v<S, BFloat16>;

template <class S, class T = Wide<S>>
struct Task {
  Matrix<T> c;
  Matrix<S> a, b;
  Matrix<T> operand;
  const T* bias;
  Index rows, columns, depth, block_depth;
  Index columns_beyond;  // of b, which this thread is likely to come to next
  bool accumulate;
  MapRow<T> activation;
  bool paired;
  Matrix<BFloat16> narrow_c = {}, narrow_operand = {};  // in place of c and the operand, if rounds_output

  void activate(Index begin, Index end) const {
    for (Index i = begin; activation && i < end; ++i) activation(c.at(i), c.at(i), operand.at(i), c.at(i), columns);
  }

  // Finishes row i of a bfloat16 c from its sums. `spare` has room for a row.
  void round(Index i, T* sums, T* spare) const {
    if constexpr (kSingle<T>) {
      BFloat16* const to = narrow_c.at(i);
      if (accumulate) along<T>(columns, [=](auto at) { at.set(sums, at(sums) + at(to)); });
      if (narrow_operand.data) along<T>(columns, [&](auto at) { at.set(spare, at(narrow_operand.at(i))); });
      if (activation) activation(sums, sums, narrow_operand.data ? spare : sums, sums, columns);
      along<T>(columns, [=](auto at) {
        if constexpr (kPairable<S>) {
          if (paired && at.count == kLanes<T>) return store_pairs(reinterpret_cast<T*>(to + at.index), at(sums));
        }
        at.set(to, at(sums));
      });
    }
  }
};

// Panels of `words` rows each. Contiguous rows of b are read whole, a few at a time.
template <class S, class T>
void pack_panels(T* to, Matrix<S> b, Index depth, Index words, Index columns, [[maybe_unused]] bool paired) {
  constexpr Index W = kTileColumns<T>;
  for (Index k = 0, slab = b.column_stride == 1 ? 8 : depth; k < depth; k += slab) {
    for (Index j = 0, rows = least(slab, depth - k); j < columns; j += W) {
      if constexpr (kPairable<S>) {
        if (paired) pack_pairs(to + j * words + k / 2 * W, W, b.from(k, j), rows, least(W, columns - j));
      }
      if (!paired) pack(to + j * words + k * W, W, b.from(k, j), rows, least(W, columns - j));
    }
  }
}

// A chunk of a as the microkernel reads it: in place, or copied into `room` with no transposing, which only AMX needs.
template <class S, class T>
Matrix<T> left_side(T* room, Matrix<S> a, Index rows, Index depth, [[maybe_unused]] bool paired) {
  const Index height = round_up(rows, kLanes<T>), pitch = round_up(depth, kLanes<T>);
  if constexpr (kPairable<S>) {
    if (paired) {
      const Matrix<T> pairs = left_pairs(room, a, rows, depth);
      if (pairs.column_stride == 1 || !uses_amx()) return pairs;
      T* const turned = room + height * pitch;
      pack(turned, pitch / 2 + kLanes<T>, pairs, rows, ceil_div(depth, 2));
      return {turned, pitch / 2 + kLanes<T>, 1};
    }
  }
  if (a.column_stride != 1) return pack(room, height, a.transposed(), depth, rows), Matrix<T>{room, 1, height};
  if constexpr (std::is_same_v<S, T>) return a;
  return pack(room, pitch + kLanes<T>, a, rows, depth), Matrix<T>{room, pitch + kLanes<T>, 1};
}

template <class S, class T = Wide<S>>
void blocked(const Task<S>& t) {
  const bool amx = t.paired && uses_amx();            // which works on 32 rows and a depth of 16 pairs
  const Index chunk_rows = amx ? 96 : 8 * kTileRows;  // packed at a time, and activated while still in cache
  const Index per_word = t.paired ? 2 : 1, blocks = most(1, ceil_div(t.depth, per_word * t.block_depth));
  const Index block = round_up(most(1, ceil_div(t.depth, blocks)), amx ? 32 : per_word);
  const Index width = round_up(t.columns, kTileColumns<T>);
  const Scratch<T> packed_b(block / per_word * width), packed_a(2 * chunk_rows * (block + 32)), bias(width);
  if (t.bias) pack(bias.get(), 0, {const_cast<T*>(t.bias), 0, 1}, 1, t.columns);

  // A bfloat16 c is summed here: a chunk at a time, or all of it if that takes several passes.
  const bool narrow = t.narrow_c.data, passes = block < t.depth;
  const Index sums_stride = width + 64 / sizeof(T);
  const Scratch<T> sums(narrow ? (1 + (passes ? t.rows : chunk_rows)) * sums_stride : 0);

  Lookahead ahead((chunk_rows + width) * (block * sizeof(S) / 64 + 2) + 2 * block);
  const Index chunks = ceil_div(t.rows, chunk_rows);
  for (Index k = 0; k == 0 || k < t.depth; k += block) {
    const Index depth = least(block, t.depth - k), words = ceil_div(depth, per_word);
    pack_panels(packed_b.get(), t.b.from(k), depth, words, t.columns, t.paired);
    const Panels<T> b{packed_b, kTileColumns<T>, kTileColumns<T> * words};
    const bool deepest = k + depth == t.depth;
    const Index next_k = deepest ? 0 : k + depth, next_depth = least(block, t.depth - next_k);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Index i = chunk * chunk_rows, rows = least(chunk_rows, t.rows - i);
      const Matrix<T> a = left_side(packed_a.get(), t.a.from(i, k), rows, depth, t.paired);
      ahead.clear();
      if (chunk + 1 < chunks) {
        ahead.add(t.a.from(i + rows, k), least(chunk_rows, t.rows - i - rows), depth);
      } else if (!deepest) {
        ahead.add(t.a.from(0, next_k), least(chunk_rows, t.rows), next_depth);
      }
      // The next block of b comes late, so that it is still in L2 when it is packed.
      if (chunk == most(0, t.rows / chunk_rows - 1)) {
        ahead.add(t.b.from(next_k, deepest ? t.columns : 0), next_depth,
                  deepest ? least(t.columns, t.columns_beyond) : t.columns);
      }
      const T* const start = t.bias && k == 0 ? bias.get() : nullptr;
      const Matrix<T> c = narrow ? Matrix<T>{sums + (1 + (passes ? i : 0)) * sums_stride, sums_stride, 1} : t.c.from(i);
      const bool adds = (t.accumulate && !narrow) || k > 0;
      const Product<T> part{c, a, b, rows, t.columns, words, adds, start, &ahead, t.paired};
      if constexpr (kSingle<T>) {
        amx ? multiply_amx(part) : multiply(part);
      } else {
        multiply(part);
      }
      if (deepest && !narrow) t.activate(i, i + rows);
      for (Index r = 0; deepest && narrow && r < rows; ++r) t.round(i + r, c.at(r), sums);
    }
  }
}

// Rows × 3 dot products of rows of a with contiguous columns of b.
template <class S, int Rows, bool Paired, class T = Wide<S>>
void dots(const Task<S>& t, Index row, Index column) {
  constexpr int kColumns = 3;
  using Word = std::conditional_t<Paired, T, S>;
  constexpr Index kPerWord = sizeof(Word) / sizeof(S);
  const Word *a[Rows], *b[kColumns];
  for (int i = 0; i < Rows; ++i) a[i] = reinterpret_cast<Word*>(t.a.at(row + i));
  for (int j = 0; j < kColumns; ++j) b[j] = reinterpret_cast<Word*>(t.b.at(0, least(column + j, t.columns - 1)));
  const Index next = kColumns * t.b.column_stride / kPerWord;
  Vec<T> sums[Rows][kColumns] = {};
  along<T>(t.depth / kPerWord, [&](auto at) HEED_INLINE_LAMBDA {
    const Vec<T> right[kColumns] = {at(b[0]), at(b[1]), at(b[2])};
    // The processor's own prefetcher stops at each page, which is only a column or two.
    for (int j = 0; j < kColumns && row == 0; ++j) __builtin_prefetch(b[j] + at.index + next);
#pragma GCC unroll 4
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> left = at(a[i]);
#pragma GCC unroll 4
      for (int j = 0; j < kColumns; ++j) add_product<Paired>(sums[i][j], left, right[j]);
    }
  });
#pragma GCC unroll 4
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < kColumns; ++j) {
      if (column + j >= t.columns) break;
      T& c = *t.c.at(row + i, column + j);
      c = sum_of(sums[i][j]) + (t.bias ? t.bias[column + j] : 0) + (t.accumulate ? c : 0);
    }
  }
}

// Few rows against a transposed b: a linear layer while decoding.
template <class S, bool Paired = kPairable<S>>
void by_dots(const Task<S>& t) {
  if constexpr (Paired) {
    if (!t.paired || !lies_in_pairs(t.a, t.depth) || !lies_in_pairs(t.b.transposed(), t.depth))
      return by_dots<S, false>(t);
  }
  static constexpr void (*kDots[])(const Task<S>&, Index, Index) = {dots<S, 1, Paired>, dots<S, 2, Paired>,
                                                                    dots<S, 3, Paired>, dots<S, 4, Paired>};
  for (Index column = 0; column < t.columns; column += 3) {
    for (Index row = 0; row < t.rows; row += 4) kDots[least(4, t.rows - row) - 1](t, row, column);
  }
  t.activate(0, t.rows);
}

// Few rows against a b whose rows are whole vectors, taken so few at a time that the prefetcher can follow each.
template <class T>
void unpacked(const Task<T>& t) {
  constexpr Index kStreams = 8;
  for (Index k = 0; k < t.depth; k += kStreams) {
    const Panels<T> b{t.b.at(k), t.b.row_stride};
    multiply<T>({t.c, t.a.from(0, k), b, t.rows, t.columns, least(kStreams, t.depth - k), t.accumulate || k > 0,
                 k == 0 ? t.bias : nullptr});
  }
  t.activate(0, t.rows);
}

template <class T>
Matrix<T> matrix(const View& view, Index batch) {
  const int axis = view.rank - 2;
  return {view.at<T>() + view.offset_of(batch, axis), view.strides[axis], view.strides[axis + 1]};
}

// How the work on one matrix of c is cut into tasks.
struct Grid {
  Index deep = 1, down = 1, across = 1;
  Index tasks() const { return deep * down * across; }
};

enum Method { kBlocked, kByDots, kUnpacked };

// Where c is small beside a and b, each thread sums a part of the depth, so that no two read the same operands.
template <class T>
bool splits_depth(Method method, Index batches, Index m, Index n, Index depth) {
  return method != kByDots && batches == 1 && depth >= 2 * (method == kUnpacked ? 8 * m : most(m, n)) &&
         m * n * Index(sizeof(T)) <= l2_bytes() / 2;
}

template <class T>
Grid plan(Method method, Index batches, Index m, Index n, Index depth, Index block_depth, Index threads) {
  // A packed block of b takes half of L2. But each block costs a pass over a, so beside a large a it may spill into L3,
  // which can feed vectors of up to 32 bytes.
  const bool spills = kVectorBytes <= 32 && m >= 512 && m * depth * Index(sizeof(T)) >= 2 << 20;
  const Index block_bytes = most(l2_bytes() / 2, spills ? 1 << 20 : 0);
  const Index panels = ceil_div(n, kTileColumns<T>), strips = ceil_div(m, kTileRows);
  const Index panel_bytes = most(16, least(depth, block_depth)) * kTileColumns<T> * sizeof(T);
  Grid grid;
  if (method == kBlocked) grid.across = ceil_div(panels, most(1, block_bytes / panel_bytes));
  if (splits_depth<T>(method, batches, m, n, depth)) {
    for (Index deep = 2; deep <= least(threads, depth / 256); ++deep) grid.deep = threads % deep ? grid.deep : deep;
  }
  // Beyond that, cut the longer side until the threads have equal shares. But a shallow product does little more than
  // write c, and parts of rows that are a power of two apart would use only some of L2's sets: so it gets whole rows.
  while (batches * grid.tasks() % threads != 0 && batches * grid.tasks() < 8 * threads) {
    if (m > kFewRows && grid.down < strips &&
        (m / grid.down > least(n / grid.across, 16 * depth) || grid.across == panels)) {
      ++grid.down;
    } else if (grid.across < panels) {
      ++grid.across;
    } else {
      break;
    }
  }
  return grid;
}

// Adds the other parts of the depth, which lie one after another in `parts`, to the first, and finishes c.
template <class S, class T>
void add_parts(const Task<S>& whole, const T* parts, Index count) {
  parallel_each(whole.rows, count * whole.columns, [&](Index i) {
    T* const c = whole.c.at(i);
    for (Index part = 0; part < count; ++part) {
      const T* const more = parts + (part * whole.rows + i) * whole.columns;
      along<T>(whole.columns, [=](auto at) { at.set(c, at(c) + at(more)); });
    }
    whole.activate(i, i + 1);
  });
}

template <class S, class T = Wide<S>>
void gemm(const Gemm& g) {
  const int axis = g.c.rank - 2;
  const Index batches = g.c.count(axis), m = g.c.shape[axis], n = g.c.shape[axis + 1], depth = g.a.shape[axis + 1];
  if (batches == 0 || m == 0 || n == 0) return;
  constexpr bool kWide = std::is_same_v<S, T>;
  const bool few = m <= kFewRows && depth > 0, paired = kPairable<S> && multiplies_bfloat16();
  const Method method = few && depth >= 8 && g.a.strides[axis + 1] == 1 && g.b.strides[axis] == 1 ? kByDots
                        : few && kWide && g.b.strides[axis + 1] == 1 && n % kLanes<T> == 0        ? kUnpacked
                                                                                                  : kBlocked;
  void (*compute)(const Task<S>&) = method == kByDots ? by_dots<S> : blocked<S>;
  if constexpr (kWide) compute = method == kUnpacked ? unpacked<T> : compute;
  const Index words = paired ? ceil_div(depth, 2) : depth;
  const double work = double(batches) * most(m, 4) * n * most(words, 1) / 16;
  const Grid grid = plan<T>(method, batches, m, n, words, block_depth(g), work < 2 * kGrain ? 1 : thread_count());
  const auto whole = [&](Index batch) {
    return Task<S>{matrix<T>(g.c, batch),
                   matrix<S>(g.a, batch),
                   matrix<S>(g.b, batch),
                   matrix<T>(g.operand ? g.operand : g.c, batch),
                   g.bias.at<T>(),
                   m,
                   n,
                   depth,
                   block_depth(g),
                   0,
                   g.accumulate,
                   g.activation == Function::copy ? nullptr : map_row<T>(g.activation),
                   paired};
  };

  const Scratch<T> parts((grid.deep - 1) * m * n);
  const Index tasks = batches * grid.tasks(), strips = ceil_div(m, kTileRows), panels = ceil_div(n, kTileColumns<T>);
  parallel_each(tasks, Index(work / tasks) + 1, [&](Index task) {
    const FlushSubnormals flush;
    const Index x = task % grid.across, y = task / grid.across % grid.down;
    const Index z = task / (grid.across * grid.down) % grid.deep;
    const auto row = [&](Index at) { return least(m, strips * at / grid.down * kTileRows); };
    const auto column = [&](Index at) { return least(n, panels * at / grid.across * kTileColumns<T>); };
    const auto layer = [&](Index at) { return at == grid.deep ? depth : depth * at / grid.deep / 2 * 2; };
    const Index i = row(y), j = column(x), k = layer(z);
    Task<S> t = whole(task / grid.tasks());
    if (grid.deep > 1) t.activation = nullptr;
    if (z > 0) t.c = {parts + (z - 1) * m * n, n, 1}, t.bias = nullptr, t.accumulate = false;
    t.a = t.a.from(i, k), t.b = t.b.from(k, j), t.bias = t.bias ? t.bias + j : nullptr;
    t.rows = row(y + 1) - i, t.columns = column(x + 1) - j, t.depth = layer(z + 1) - k;
    t.columns_beyond = n - column(x + 1);
    if (g.c.dtype == DType::BFloat16) {
      t.narrow_c = matrix<BFloat16>(g.c, task / grid.tasks()).from(i, j);
      if (g.operand) t.narrow_operand = matrix<BFloat16>(g.operand, task / grid.tasks()).from(i, j);
    } else {
      t.c = t.c.from(i, j), t.operand = t.operand.from(i, j);
    }
    compute(t);
  });
  if (grid.deep > 1) add_parts(whole(0), parts.get(), grid.deep - 1);
}

}  // namespace

bool rounds_output(const Gemm& k) {
  const int axis = k.c.rank - 2;
  const Index m = k.c.shape[axis], n = k.c.shape[axis + 1];
  return k.c.dtype == DType::BFloat16 && (!k.operand || k.operand.dtype == DType::BFloat16) && m > kFewRows && n > 1 &&
         !splits_depth<float>(kBlocked, k.c.count(axis), m, n, k.a.shape[axis + 1]);
}

void run(const Gemm& k) {
  if (k.a.dtype != DType::BFloat16 && try_small_products(k)) return;
  // A tile of one column would be mostly empty, so a matrix times a vector is taken as its transpose: a single row.
  const int rows = k.c.rank - 2;
  if (k.c.shape[rows + 1] == 1 && k.c.shape[rows] > 1 && k.c.strides[rows] == 1 && !k.bias && !k.operand) {
    const auto turned = [&](View view) {
      std::swap(view.shape[rows], view.shape[rows + 1]), std::swap(view.strides[rows], view.strides[rows + 1]);
      return view;
    };
    return run(Gemm{turned(k.c), turned(k.b), turned(k.a), {}, k.activation, k.accumulate});
  }
  with_stored_type(k.a, [&](auto zero) { gemm<decltype(zero)>(k); });
}

}  // namespace heed::cpu::HEED_ISA
