// y = activation(x · wᵀ + bias) for a PackedMatrix w. Bound by the multipliers, or with few rows by reading w.
//
// A task takes some rows, which stay in L2, past some panels. Each strip of rows sums one panel in registers, while it
// asks for the next panel, and is finished while it is in L1. Every sum is taken in the same blocks, so a row's result
// does not depend on the others. For int8, x is first rounded in the same blocks as w, and each block's exact sum is
// scaled.
#include "cpu/kernels/int8.h"
#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index W = PackedMatrix::kPanel;
constexpr int L = kLanes<float>;
using Real = Vec<float>;

// How a word of w is multiplied. `Pairs` is int8 without VNNI or sdot.
enum class Way { Floats, Halves, Quads, Pairs };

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
  const float *words, *scales;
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

// Adds to Rows × Vectors of `out`, whose rows are W apart. It asks for a cache line from `ahead` on at each step.
template <Way way, int Rows, int Vectors>
HEED_INLINE void tile(float* out, const Left& x, const Panel& p, Index column, const char* ahead) {
  constexpr bool kWhole = way == Way::Quads || way == Way::Pairs;
  using Sum = Vec<std::conditional_t<kWhole, int32_t, float>>;
  const Index stride = x.stride, second = way == Way::Pairs ? x.odd : 1;
  const float *a = x.words, *w = p.words + column;
  for (Index k = 0, block = 0; k < p.depth; k += p.block, ++block) {
    Sum sums[Rows][Vectors];
    each<Rows, Vectors>([&](int i, int j) HEED_INLINE_LAMBDA {
      if constexpr (kWhole && !(way == Way::Quads && kSignedQuads)) {
        sums[i][j] = -kWeightOffset * x.scales[i * x.blocks + block].sum;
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
    Real columns[Vectors];
    if constexpr (kWhole) {
      each<1, Vectors>([&](int, int j)
                           HEED_INLINE_LAMBDA { columns[j] = load(p.scales + block * W + column + j * L); });
    }
    each<Rows, 1>([&](int i, int) HEED_INLINE_LAMBDA {
      const Real row = kWhole ? x.scales[i * x.blocks + block].scale : 0;
      each<1, Vectors>([&](int, int j) HEED_INLINE_LAMBDA {
        float* const to = out + i * W + column + j * L;
        const Real sum = __builtin_convertvector(sums[i][j].raw, Real::Raw);
        store(to, load(to) + (kWhole ? sum * (columns[j] * row) : sum));
      });
    });
  }
}

// A strip of rows against a whole panel. `fetched` counts the quarters of the next panel that have been asked for.
template <Way way, int Rows>
void strip(float* out, const Left& x, const Panel& p, Index& fetched) {
  // One row has registers for more columns, and needs them to keep the multipliers busy.
  // With 16-byte vectors, taking words apart needs the registers of half the tile.
  constexpr int kVectors = Rows == 1 ? 4 : kVectorBytes == 16 && kParts<way> == 2 ? 2 : kTileVectors;
  for (Index column = 0; column < W; column += kVectors * L) {
    const uintptr_t next = reinterpret_cast<uintptr_t>(p.words + p.depth * W) + least(fetched++, 3) * p.depth * 64;
    tile<way, Rows, kVectors>(out, x, p, column, reinterpret_cast<const char*>(next));
  }
}

template <Way way>
void task(const PackedProduct& k, const Left& x, Index row, Index rows, Index first_panel, Index end_panel) {
  static constexpr void (*kStrips[kTileRows])(float*, const Left&, const Panel&, Index&) = {
      strip<way, 1>, strip<way, 2>, strip<way, 3>, strip<way, 4>, strip<way, 5>, strip<way, 6>};
  const PackedMatrix& m = k.matrix;
  const MapRow<float> activation = k.activation == Function::copy ? nullptr : map_row<float>(k.activation);
  const Index depth = m.words.shape[1], strips = ceil_div(rows, kTileRows);
  alignas(64) float out[kTileRows * W], bias[W];
  for (Index panel = first_panel; panel < end_panel; ++panel) {
    const Panel p{m.words.at<float>(panel), m.scales.at<float>(panel), depth, m.block >> int(m.format)};
    // Its columns that y has.
    const Index begin = most(k.first, panel * W), count = least(k.first + k.y.shape[1], (panel + 1) * W) - begin;
    clear(bias, W);
    if (k.bias) std::memcpy(bias + begin % W, k.bias.at<float>(begin), count * sizeof(float));
    Index fetched = 0;
    for (Index s = 0; s < strips; ++s) {
      const Index i = row + rows * s / strips, height = row + rows * (s + 1) / strips - i;
      for (Index r = 0; r < height; ++r) std::memcpy(out + r * W, bias, sizeof bias);
      kStrips[height - 1](out, x.from(i), p, fetched);
      if (activation) activation(out, out, out, out, height * W);
      for (Index r = 0; r < height; ++r) {
        float* const y = k.y.at<float>(i + r, begin - k.first);
        const float* const from = out + r * W + begin % W;
        along<float>(count, [&](auto at) HEED_INLINE_LAMBDA { at.set(y, at(from)); });
      }
    }
  }
}

template <Way way>
void multiply_all(const PackedProduct& k, const Left& x) {
  const Index m = k.y.shape[0], first = k.first / W, panels = ceil_div(k.first + k.y.shape[1], W) - first;
  const Index row_bytes = 4 * kParts<way> * most(k.matrix.words.shape[1], 1);
  // Rows take up to a third of L2. More than these would gain nothing, since reading w is by then hidden.
  const Index fit = most(4 * kTileRows, least(32 * kTileRows, l2_bytes() / 3 / row_bytes));
  const Index strips = ceil_div(m, kTileRows), chunks = ceil_div(m, fit);
  const Index cost =
      most(m / chunks, 16) * row_bytes;  // reading a panel takes about as long as multiplying 16 rows by it
  const Index groups = least(panels, ceil_div(task_count(chunks * panels, cost), chunks));
  parallel(chunks * groups, [&](Index t) {
    const FlushSubnormals flush;
    const auto row = [&](Index chunk) { return least(m, strips * chunk / chunks * kTileRows); };
    const Index chunk = t / groups, group = t % groups;
    task<way>(k, x, row(chunk), row(chunk + 1) - row(chunk), first + panels * group / groups,
              first + panels * (group + 1) / groups);
  });
}

template <Way way>
void multiply_int8(const PackedProduct& k) {
  const Index m = k.x.shape[0], n = k.x.shape[1], block = k.matrix.block, blocks = ceil_div(n, block);
  // One line more, to spread the rows over the cache's sets.
  const Index words = round_up(k.matrix.words.shape[1], 16), stride = kParts<way> * words + 16;
  const Scratch<int32_t> rounded(m * stride);
  const Scratch<BlockScale> scales(m * blocks);
  parallel_each(m, n, [&](Index i) {
    int32_t* const row = rounded + i * stride;
    for (Index b = 0; b < blocks; ++b) {
      int8_t* const to = reinterpret_cast<int8_t*>(row) + b * block;
      scales[i * blocks + b] = quantise(to, k.x.at<float>(i, b * block), least(block, n - b * block));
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
  if constexpr (kQuads) {
    if (features().int8_quads) return multiply_int8<Way::Quads>(k);
  }
  multiply_int8<Way::Pairs>(k);
}

}  // namespace heed::cpu::HEED_ISA
