// y = activation(x · wᵀ + bias) for a PackedMatrix w. Bound by the multipliers, or with few rows by reading w.
//
// A task takes some rows, which stay in L2, past some panels. Each strip of rows sums one panel in registers, while it
// asks for the next panel. Every sum is taken in the same blocks, so a row's result does not depend on the others. For
// int8, x is first rounded in the same blocks as w, and each block's exact sum is scaled.
#include "cpu/kernels/amx.h"
#include "cpu/kernels/int8.h"
#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index W = PackedMatrix::kPanel;
constexpr int L = kLanes<float>;
using Real = Vec<float>;

// How a word of w is multiplied. `Pairs` is int8 without VNNI or sdot, and `Tiles` is int8 on AMX.
enum class Way { Floats, Halves, Quads, Pairs, Tiles };

// The most rows in a strip.
template <Way way>
constexpr Index kHeight = way == Way::Tiles ? Amx::kSquare : kTileRows;

// The words of x that go with each one of w.
template <Way way>
constexpr int kParts = way == Way::Halves || way == Way::Pairs ? 2 : 1;

// The left operand: x itself, or its rounded copy. For `Pairs`, the odd bytes follow the even, `odd` words on.
struct Left {
  const float* words;
  Index stride, odd;
  const BlockScale* scales;
  Index blocks;

  Left from(Index row) const {
    return {words + row * stride, stride, odd, scales ? scales + row * blocks : nullptr, blocks};
  }
};

struct Panel {
  const float *words, *scales, *bias, *next;
  Index depth, block;  // in words
};

// Calls f(i, j) for each vector of a tile, unrolled.
template <int Rows, int Vectors, class F>
HEED_INLINE void each(F&& f) {
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < Vectors; ++j) f(i, j);
  }
}

// Adds the products of one word of each column, or of one of its two parts.
template <Way way, bool Second, int Rows, int Vectors, class T>
HEED_INLINE void step(Vec<T> (&sums)[Rows][Vectors], const float* a, Index stride, const float* w) {
  Vec<T> right[Vectors];
  each<1, Vectors>([&](int, int j) HEED_INLINE_LAMBDA {
    const auto bits = Native<uint32_t>::Type(load(w + j * L).raw);
    if constexpr (way == Way::Halves) {
      right[j] = Real::Raw(Second ? bits & 0xffff0000 : bits << 16);
    } else if constexpr (way == Way::Pairs) {
      right[j] = unsigned_pairs<Second>(Whole::Raw(bits));
    } else if constexpr (way == Way::Quads && kSignedQuads) {
      right[j] = Whole::Raw(bits ^ 0x80808080);  // takes kWeightOffset from each byte
    } else {
      right[j] = typename Vec<T>::Raw(bits);
    }
  });
  each<Rows, 1>([&](int i, int) HEED_INLINE_LAMBDA {
    T word;
    std::memcpy(&word, a + i * stride, sizeof word);
    const Vec<T> left = word;
    each<1, Vectors>([&](int, int j) HEED_INLINE_LAMBDA {
      if constexpr (way == Way::Quads) {
        add_quads(sums[i][j], left, right[j]);
      } else if constexpr (way == Way::Pairs) {
        add_pairs(sums[i][j], left, right[j]);
      } else {
        sums[i][j] += left * right[j];
      }
    });
  });
}

// Adds one block's sums for some columns of row i to the result, which starts from the bias.
template <class T, int Vectors>
HEED_INLINE void add_block(Matrix<float> out, const Left& x, const Panel& p, Index i, Index column, Index block,
                           const Vec<T> (&sums)[Vectors]) {
  float* const to = out.at(i) + column;
  const float* const before = block == 0 ? p.bias + column : to;
  each<1, Vectors>([&](int, int j) HEED_INLINE_LAMBDA {
    Real sum = __builtin_convertvector(sums[j].raw, Real::Raw);
    if constexpr (!kSingle<T>)
      sum *= load(p.scales + block * W + column + j * L) * x.scales[i * x.blocks + block].scale;
    store(to + j * L, sum + load(before + j * L));
  });
}

// Rows × Vectors of `out`. It asks for a cache line from `ahead` on at each step.
template <Way way, int Rows, int Vectors>
HEED_INLINE void tile(Matrix<float> out, const Left& x, const Panel& p, Index column, const char* ahead) {
  constexpr bool kWhole = way == Way::Quads || way == Way::Pairs;
  using Sum = Vec<std::conditional_t<kWhole, int32_t, float>>;
  const Index stride = x.stride, second = way == Way::Pairs ? x.odd : 1;
  const float *a = x.words, *w = p.words + column;
  for (Index k = 0, block = 0; k < p.depth; k += p.block, ++block) {
    Sum sums[Rows][Vectors];
    each<Rows, Vectors>([&](int i, int j) HEED_INLINE_LAMBDA {
      if constexpr (kWhole && !(way == Way::Quads && kSignedQuads)) {
        sums[i][j] = x.scales[i * x.blocks + block].start;
      } else {
        sums[i][j] = typename Sum::Raw{};
      }
    });
#ifdef __aarch64__  // as in product.cpp
#pragma GCC unroll 1
#else
#pragma GCC unroll 2
#endif
    for (Index left = least(p.block, p.depth - k); left > 0; --left) {
      __builtin_prefetch(ahead, 0, 2);
      step<way, false>(sums, a, stride, w);
      if constexpr (kParts<way> == 2) step<way, true>(sums, a + second, stride, w);
      a += way == Way::Halves ? 2 : 1, w += W, ahead += 64;
    }
    each<Rows, 1>([&](int i, int) HEED_INLINE_LAMBDA { add_block(out, x, p, i, column, block, sums[i]); });
  }
}

// A strip of rows against a whole panel. `fetched` counts the quarters of the next panel that have been asked for.
template <Way way, int Rows = kTileRows>
void strip(Matrix<float> out, Index rows, const Left& x, const Panel& p, Index& fetched) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return strip<way, Rows - 1>(out, rows, x, p, fetched);
  }
  // One row has registers for more columns, and needs them to keep the multipliers busy.
  // With 16-byte vectors, taking words apart needs the registers of half the tile.
  constexpr int kVectors = Rows == 1 ? 4 : kVectorBytes == 16 && kParts<way> == 2 ? 2 : kTileVectors;
  for (Index column = 0; column < W; column += kVectors * L) {
    const uintptr_t next = reinterpret_cast<uintptr_t>(p.next) + least(fetched++, 3) * p.depth * 64;
    tile<way, Rows, kVectors>(out, x, p, column, reinterpret_cast<const char*>(next));
  }
}

// The same on AMX, which reads a whole square's rows of x however few are wanted.
[[maybe_unused]] HEED_INLINE void strip_of_tiles(Amx& amx, Matrix<float> out, Index rows, const Left& x,
                                                 const Panel& p) {
  alignas(64) float sums[Amx::kSquare * W];
  for (Index k = 0, block = 0; k < p.depth; k += p.block, ++block) {
    const Matrix<float> a{const_cast<float*>(x.words + k), x.stride, 1};
    const Product<float> part{{sums, W, 1}, a, {p.words + k * W, W}, rows, W, least(p.block, p.depth - k)};
    for (Index column = 0; column < W; column += Amx::kSquare) amx.square<true>(part, 0, column);
    for (Index i = 0; i < rows; ++i) {
      Whole row[W / L];
      for (int j = 0; j < W / L; ++j)
        row[j] = Whole(bits_of(load(sums + i * W + j * L))) + x.scales[i * x.blocks + block].start;
      add_block(out, x, p, i, 0, block, row);
    }
  }
}

template <Way way>
void task(const PackedProduct& k, const Left& x, Index row, Index rows, Index first_panel, Index end_panel) {
  const PackedMatrix& m = k.matrix;
  const MapRow<float> activation = map_row<float>(k.activation);
  const Matrix<float> y{k.y.at<float>(), k.y.strides[0], 1};
  const Index strips = ceil_div(rows, kHeight<way>);
  Amx amx(way == Way::Tiles ? Amx::kSquare : 0);
  alignas(64) float spare[kHeight<way> * W], bias[W];
  // Of a gate, the first half goes to y as it is, and the second then meets it there.
  const Index halves = 1 + k.gated, apart = k.gated ? k.y.shape[1] / W : 0;
  const auto panel_at = [&](Index turn) { return turn / halves + turn % halves * apart; };
  for (Index turn = first_panel * halves; turn < end_panel * halves; ++turn) {
    const Index panel = panel_at(turn), own = turn / halves * W;
    const Panel p{m.words.at<float>(panel), m.scales.at<float>(panel), bias, m.words.at<float>(panel_at(turn + 1)),
                  m.words.shape[1],         m.block >> int(m.format)};
    // Its columns that y has.
    const Index begin = most(k.first, own), count = least(k.first + k.y.shape[1], own + W) - begin;
    const bool direct = k.gated ? turn % 2 == 0 : count == W && k.activation == Function::copy;
    clear(bias, W);
    if (k.bias) std::memcpy(bias + begin % W, k.bias.at<float>(panel * W + begin % W), count * sizeof(float));
    // The first strips have a row more than the others.
    const Index lower = rows / strips, higher = rows % strips;
    for (Index s = 0, i = row, fetched = 0; s < strips; ++s) {
      const Index height = lower + (s < higher);
      const Matrix<float> to = y.from(i, begin - k.first), out = direct ? to : Matrix<float>{spare, W, 1};
      if constexpr (way == Way::Tiles) {
        strip_of_tiles(amx, out, height, x.from(i), p);
      } else {
        strip<way>(out, height, x.from(i), p, fetched);
      }
      for (Index r = 0; !direct && r < height; ++r) {
        const float* const sums = out.at(r, begin % W);
        activation(to.at(r), k.gated ? to.at(r) : sums, sums, sums, count);
      }
      i += height;
    }
  }
}

template <Way way>
void multiply_all(const PackedProduct& k, const Left& x) {
  const Index m = k.y.shape[0], first = k.first / W, panels = ceil_div(k.first + k.y.shape[1], W) - first;
  const Index row_bytes = 4 * kParts<way> * k.matrix.words.shape[1], threads = thread_count();
  // Rows take up to a third of L2. More than these would gain nothing, since reading w is by then hidden.
  const Index fit = most(kHeight<way> + 18, least(192, l2_bytes() / 3 / row_bytes)), strips = ceil_div(m, kHeight<way>);
  // Where it is hidden for each thread's share too, a thread keeps to the rows that are in its cache already.
  const Index chunks = round_up(ceil_div(m, fit), m >= 8 * kHeight<way> * threads ? threads : 1);
  // Reading a panel takes about as long as multiplying 16 rows by it.
  const Index cost = most(m / chunks, 16) * row_bytes * (1 + k.gated);
  const Index groups = least(panels, ceil_div(task_count(chunks * panels, cost), chunks));
  parallel(chunks * groups, [&](Index t) {
    const FlushSubnormals flush;
    const auto row = [&](Index chunk) { return least(m, strips * chunk / chunks * kHeight<way>); };
    const Index chunk = t / groups, group = t % groups;
    task<way>(k, x, row(chunk), row(chunk + 1) - row(chunk), first + panels * group / groups,
              first + panels * (group + 1) / groups);
  });
}

template <Way way>
void multiply_int8(const PackedProduct& k) {
  const Index m = k.x.shape[0], n = k.x.shape[1], block = k.matrix.block, blocks = ceil_div(n, block);
  // One line more, to spread the rows over the cache's sets.
  const Index words = k.matrix.words.shape[1], stride = kParts<way> * words + 16;
  const Scratch<int32_t> rounded((m + kHeight<way>)*stride);
  const Scratch<BlockScale> scales(m * blocks);
  parallel_each(m, 2 * n, [&](Index i) {
    int32_t* const row = rounded + i * stride;
    for (Index b = 0; b < blocks; ++b) {
      scales[i * blocks + b] = quantise(row + b * block / 4, k.x.at<float>(i, b * block), least(block, n - b * block));
    }
    for (Index j = 0; way == Way::Pairs && j < words; j += L) {
      const Whole both = load(row + j);
      store(row + j, signed_pairs<false>(both)), store(row + words + j, signed_pairs<true>(both));
    }
  });
  multiply_all<way>(k, {reinterpret_cast<const float*>(rounded.get()), stride, words, scales, blocks});
}

}  // namespace

void run(const PackedProduct& k) {
  if (k.y.count() == 0) return;
  const Left x{k.x.at<float>(), k.x.strides[0], 0, nullptr, 0};
  if (k.matrix.format == PackedMatrix::Format::Float32) return multiply_all<Way::Floats>(k, x);
  if (k.matrix.format == PackedMatrix::Format::BFloat16) return multiply_all<Way::Halves>(k, x);
  if constexpr (kPairs) {
    if (k.y.shape[0] >= Amx::kSquare / 4 && uses_amx()) return multiply_int8<Way::Tiles>(k);
  }
  if constexpr (kQuads) {
    if (features().int8_quads) return multiply_int8<Way::Quads>(k);
  }
  multiply_int8<Way::Pairs>(k);
}

}  // namespace heed::cpu::HEED_ISA
