// The cross-entropy of x · weightᵀ with both its gradients, for narrow x. Bound by its three products.
//
// A few hundred rows go at a time, and each thread takes a share of the classes, a tile at a time. A tile of logits is
// held transposed, with a row's token in a lane, so that the weight is read where it lies and no sum crosses lanes.
// The first sweep turns each tile, while it is in cache, into exp(logit − the tile's maximum). Once the rows' sums are
// known, the second rescales those into a tile of the gradient, and multiplies it by both x and the weight.
#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {
namespace {

// With a width of 128, a chunk of x both ways, its gradient and a tile take half of a 1 MiB L2.
constexpr Index kChunk = 256, kClasses = 32 * kTileRows;

// S is the stored type. bfloat16 is multiplied in pairs, each of which is one word.
template <class S>
class Sweep {
  using T = Wide<S>;
  using V = Vec<T>;
  static constexpr bool kPaired = std::is_same_v<S, BFloat16>;
  static constexpr Index L = kLanes<T>, W = kTileColumns<T>, kPer = kPaired ? 2 : 1;

  // For each row of the chunk.
  struct Rows {
    T of[kChunk];
  };
  struct Tile {
    Rows top, sum, total,
        chosen;  // the largest logit, Σ exp(logit − top), Σ (logit − top), and the target's logit or 0
  };

 public:
  explicit Sweep(const LinearCrossEntropy& kernel) : k(kernel) {}

  void run() {
    for (first = 0; first < k.x.shape[0]; first += rows) {
      // Chunks of even size, in whole panels.
      const Index left = k.x.shape[0] - first;
      rows = least(left, round_up(ceil_div(left, ceil_div(left, kChunk)), W)), panels = ceil_div(rows, W);
      read_rows();
      each_share([&](Index, Index begin, Index end) { exponentiate(begin, end); });
      finish_rows();
      if (k.dx || k.dweight) each_share([&](Index share, Index begin, Index end) { differentiate(share, begin, end); });
      if (k.dx) add_shares();
    }
  }

 private:
  template <class F>
  void each_share(const F& f) {
    parallel(shares, [&](Index share) {
      const FlushSubnormals flush;
      f(share, tiles * share / shares, tiles * (share + 1) / shares);
    });
  }

  static void product(Matrix<T> c, Matrix<T> a, Panels<T> b, Index m, Index n, Index depth, bool accumulate) {
    const Product<T> p{c, a, b, m, n, depth, accumulate, nullptr, nullptr, kPaired};
    if constexpr (kPaired) {
      if (uses_amx()) return multiply_amx(p);
    }
    multiply(p);
  }

  // The word of rows i and i + 1, or of row i alone.
  template <class Row>
  static HEED_INLINE V word(Index i, Row row) {
    if constexpr (kPaired) return pair_up(row(i), row(i + 1));
    return row(i);
  }

  static HEED_INLINE void store_words(T* to, V v) {
    if constexpr (kPaired) return store_pairs(to, v);
    store(to, v);
  }

  // The chunk as the right operand of the logits' product, and of the weight gradient's. Ignored rows are zeros.
  void read_rows() {
    parallel_each(panels, W * width, [&](Index panel) {
      const Scratch<S> dense(W * width);
      for (Index i = 0, r = panel * W; i < W; ++i, ++r) {
        const Index id = r < rows ? *k.targets.at<int32_t>(first + r) : k.ignored;
        if (id != k.ignored && (id < 0 || id >= classes)) throw Fault{Fault::Kind::Target, id, classes};
        target.of[r] = id == k.ignored ? -1 : id;
        if (id == k.ignored) clear(dense + i * width, width);
        if (id != k.ignored) std::memcpy(dense + i * width, k.x.at<S>(first + r), width * sizeof(S));
      }
      pack(columns + panel * W * words, W, Matrix<T>{reinterpret_cast<T*>(dense.get()), 1, words}, words, W);
      for (Index i = 0; k.dweight && i < W; i += kPer) {
        along<T>(width, [&](auto at) {
          T* const to = lines + at.index / W * W * (kChunk / kPer) + (panel * W + i) / kPer * W + at.index % W;
          store(to, word(i, [&](Index r) HEED_INLINE_LAMBDA { return at(dense + r * width); }));
        });
      }
    });
  }

  Index height(Index tile) const { return least(kClasses, classes - tile * kClasses); }
  S* terms_of(Index tile, Index panel) const { return terms + (tile * kChunk + panel * W) * kClasses; }

  void exponentiate(Index begin, Index end) {
    const Scratch<T> logits(kClasses * W);
    for (Index tile = begin; tile < end; ++tile) {
      const Matrix<T> weight{reinterpret_cast<T*>(k.weight.at<S>(tile * kClasses)), k.weight.strides[0] / kPer, 1};
      const Index n = height(tile);
      for (Index panel = 0; panel < panels; ++panel) {
        product({logits, W, 1}, weight, {columns + panel * W * words, W}, n, W, words, false);
        S* const to = terms_of(tile, panel);
        Tile& own = found[tile];
        for (Index j = 0, r = panel * W; j < W; j += L, r += L) {
          V top = -kInfinity<T>, total = T(0), sum = T(0);
#pragma GCC unroll 2
          for (Index i = 0; i < n; ++i) top = max(top, load(logits + i * W + j));
#pragma GCC unroll 2
          for (Index i = 0; i < n; ++i) {
            const V below = load(logits + i * W + j) - top, term = weight_of<S>(below);
            total += below, sum += term, store_words(reinterpret_cast<T*>(to + j * kClasses + i * L), term);
          }
          store(own.top.of + r, top), store(own.total.of + r, total), store(own.sum.of + r, sum);
        }
        for (Index j = 0, r = panel * W; j < W; ++j, ++r) {
          const Index i = Index(target.of[r]) - tile * kClasses;
          own.chosen.of[r] = i >= 0 && i < n ? logits[i * W + j] : 0;
        }
      }
    }
  }

  // The losses, and in each tile's `top`, what its terms are multiplied by in the gradient.
  void finish_rows() {
    const T smoothing = T(k.smoothing);
    for (Index r = 0; r < panels * W; ++r) {
      weight.of[r] = target.of[r] < 0 ? 0 : k.dlosses ? *k.dlosses.at<T>(first + r) : 1;
    }
    for (Index r = 0; r < panels * W; r += L) {
      V top = -kInfinity<T>, sum = T(0), total = T(0), chosen = T(0);
      for (Index t = 0; t < tiles; ++t) top = max(top, load(found[t].top.of + r));
      for (Index t = 0; t < tiles; ++t) {
        const V below = load(found[t].top.of + r) - top, share = exp_negative(below);
        store(found[t].top.of + r, share);
        sum += share * load(found[t].sum.of + r);
        total += load(found[t].total.of + r) + below * T(height(t)), chosen += load(found[t].chosen.of + r);
      }
      const V scale = load(weight.of + r) / sum;
      for (Index t = 0; t < tiles; ++t) store(found[t].top.of + r, load(found[t].top.of + r) * scale);
      const V spread = smoothing == 0 ? V(T(0)) : total * (smoothing / T(classes));
      const V loss = log(sum) - (chosen - top) * (1 - smoothing) - spread;
      for (Index j = 0; j < L && r + j < rows; ++j)
        *k.losses.at<T>(first + r + j) = target.of[r + j] < 0 ? 0 : loss.raw[j];
    }
  }

  void differentiate(Index share, Index begin, Index end) {
    constexpr Index kAcross = kChunk / kPer + L, kDeep = kClasses / kPer;
    const Index pitch = round_up(width, L);
    // A tile of the gradient as a left operand and as a right one, and that tile of the weight, transposed.
    const Scratch<T> left((kClasses + 1) * kAcross), right(kDeep * W), paired(kDeep * pitch), turned(width * kDeep);
    for (Index tile = begin; tile < end; ++tile) {
      const Index n = height(tile), depth = ceil_div(n, kPer), base = tile * kClasses;
      for (Index i = 0; k.dx && i < n; i += kPer) {
        along<T>(width, [&](auto at) {
          const auto row = [&](Index v) HEED_INLINE_LAMBDA { return v < n ? at(k.weight.at<S>(base + v)) : V(T(0)); };
          store(paired + i / kPer * pitch + at.index, word(i, row));
        });
      }
      if (k.dx) pack(turned.get(), kDeep, Matrix<T>{paired, 1, pitch}, width, depth);
      for (Index panel = 0; panel < panels; ++panel) {
        const S* const from = terms_of(tile, panel);
        for (Index j = 0, r = panel * W; j < W; j += L, r += L) {
          const V scale = load(found[tile].top.of + r), own = load(target.of + r) - T(base);
          const V uniform = load(weight.of + r) * T(k.smoothing / classes);
          const V at_target = uniform + load(weight.of + r) * T(1 - k.smoothing);
          T* const across = left + r / kPer;
          const auto gradient = [&](Index i) HEED_INLINE_LAMBDA {
            const V g =
                i < n ? load(from + j * kClasses + i * L) * scale - select(own == T(i), at_target, uniform) : V(T(0));
            store_words(across + i * kAcross, g);
            return g;
          };
          for (Index i = 0; i < n; i += kPer) store(right + i / kPer * W + j, word(i, gradient));
        }
        if (k.dx) product({dx_of(share, panel), W, 1}, {turned, kDeep, 1}, {right, W}, width, W, depth, tile > begin);
      }
      if (!k.dweight) continue;
      product({k.dweight.at<T>(base), k.dweight.strides[0], 1}, {left, kAcross, 1}, {lines, W, W * kChunk / kPer}, n,
              width, ceil_div(rows, kPer), first > 0);
    }
  }

  // One share's part of dx, transposed: [width, W].
  T* dx_of(Index share, Index panel) const { return parts + (share * kChunk + panel * W) * width; }

  void add_shares() {
    parallel_each(panels, shares * W * width, [&](Index panel) {
      T* const sum = dx_of(0, panel);
      for (Index share = 1; share < shares; ++share) {
        along<T>(W * width, [&](auto at) { at.set(sum, at(sum) + at(dx_of(share, panel))); });
      }
      const Index pitch = round_up(width, L), count = least(W, rows - panel * W);
      const Scratch<T> turned(W * pitch);
      pack(turned.get(), pitch, Matrix<T>{sum, 1, W}, count, width);
      for (Index i = 0; i < count; ++i)
        std::memcpy(k.dx.at<T>(first + panel * W + i), turned + i * pitch, width * sizeof(T));
    });
  }

  const LinearCrossEntropy& k;
  const Index classes = k.weight.shape[0], width = k.x.shape[1], words = width / kPer;
  const Index tiles = ceil_div(classes, kClasses), shares = least(tiles, thread_count());
  Index first = 0, rows = 0, panels = 0;
  Rows target, weight;
  const Scratch<T> columns{kChunk * words}, lines{kChunk / kPer * round_up(width, W)}, parts{shares * kChunk * width};
  const Scratch<S> terms{tiles * kClasses * kChunk};
  const Scratch<Tile> found{tiles};
};

}  // namespace

void run(const LinearCrossEntropy& k) {
  if constexpr (kPairs) {
    if (k.x.dtype == DType::BFloat16) return Sweep<std::conditional_t<kPairs, BFloat16, float>>(k).run();
  }
  with_real_type(k.x, [&](auto zero) { Sweep<decltype(zero)>(k).run(); });
}

}  // namespace heed::cpu::HEED_ISA
