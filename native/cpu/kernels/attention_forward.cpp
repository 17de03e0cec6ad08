// softmax(Q Kᵀ / √dₖ) V without the queries × keys matrix. Bound by its two products, then by the exponential.
//
// A task takes one tile of queries past every key that they can see, keeping each query's running maximum and sum, and
// rescaling its output whenever the maximum rises.
#include "cpu/kernels/attention.h"

namespace heed::cpu::HEED_ISA {
namespace {

template <class T, class S>
class Forward {
 public:
  explicit Forward(const Attention& k) : k_(k) {}

  void attend(const QueryTile<T, S>& tile) {
    const Matrix<S> y = tile.query_rows(k_.y), v = tile.key_rows(k_.v);
    const Matrix<T> statistics = tile.template query_rows<T>(k_.statistics), sums{sum_tile_, stride_, 1};
    for (Index i = 0; i < tile.lanes; ++i) top_[i] = -kInfinity<T>, sum_[i] = 0;
    for (Index first = tile.key_begin; first < tile.key_end; first += kTileKeys) {
      const Index count = least(kTileKeys, tile.key_end - first);
      const bool adding = first > tile.key_begin;
      tile.score(weights_, first, count);
      exponentiate(tile.lanes, count, tile.unit);
      if (k_.dropout) drop(tile, first, count);
      for (Index i = 0; adding && i < tile.queries; ++i) {
        if (rescale_[i] != 1) scale_row(sums.at(i), sums.at(i), width_, rescale_[i]);
      }
      values_.set(v.from(first), count, width_);
      tile.multiply(sums, Matrix<T>{weights_, 1, kTileQueries}, tile.queries, values_, adding);
    }
    for (Index i = 0; i < tile.queries; ++i) {
      const bool empty = sum_[i] == 0;
      const T inverse = empty ? 0 : 1 / sum_[i];
      empty ? clear(y.at(i), width_) : scale_row(y.at(i), sums.at(i), width_, inverse);
      // Kept apart: beside a maximum like −1e9, the logarithm of the sum would round away.
      *statistics.at(i, 0) = empty ? 0 : top_[i];
      *statistics.at(i, 1) = inverse;
    }
  }

 private:
  // Turns scores into exp(score − maximum so far), and notes by how much the earlier ones must now shrink.
  void exponentiate(Index lanes, Index count, T unit) {
    for (Index i = 0; i < lanes; i += kLanes<T>) {
      T *const begin = weights_ + i, *const end = begin + count * kTileQueries;
      const Vec<T> before = load(top_ + i);
      Vec<T> tops[4] = {before, before, before, before}, sum = T(0);
      T* p = begin;
      for (; p + 3 * kTileQueries < end; p += 4 * kTileQueries) {
#pragma GCC unroll 4
        for (int c = 0; c < 4; ++c) tops[c] = max(load(p + c * kTileQueries), tops[c]);
      }
      for (; p < end; p += kTileQueries) tops[0] = max(load(p), tops[0]);
      const Vec<T> top = max(max(tops[0], tops[1]), max(tops[2], tops[3]));
      const Vec<T> shift = select(top == -kInfinity<T>, T(0), top), rescale = weight_of<S>(before - shift, unit);
#pragma GCC unroll 2
      for (p = begin; p < end; p += kTileQueries) {
        const Vec<T> e = weight_of<S>(load(p) - shift, unit);
        store(p, e);
        sum += e;
      }
      store(top_ + i, top);
      store(rescale_ + i, select(top == before, T(1), rescale));
      store(sum_ + i, load(sum_ + i) * load(rescale_ + i) + sum);
    }
  }

  void drop(const QueryTile<T, S>& tile, Index first, Index count) {
    tile.dropout_factors(factors_, first, count);
    for (Index j = 0; j < count * kTileQueries; j += kTileQueries) {
      for (Index p = j; p < j + tile.lanes; p += kLanes<T>)
        store(weights_ + p, load(weights_ + p) * load(factors_ + p));
    }
  }

  const Attention& k_;
  const Index width_ = k_.v.shape[3], stride_ = round_up(width_, kLanes<T>);
  RightSide<T, S> values_{k_, kTileKeys, width_};
  const Scratch<T> sum_tile_{kTileQueries * stride_};
  const Scratch<T> weight_tile_{kTileKeys * kTileQueries}, factor_tile_{kTileKeys * kTileQueries};
  T *const weights_ = weight_tile_, *const factors_ = factor_tile_;
  alignas(64) T top_[kTileQueries], sum_[kTileQueries], rescale_[kTileQueries];
};

}  // namespace

void run(const Attention& k) {
  const Sentences sentences(k);
  sentences.clear_unused(k.y, false);
  const Index heads = k.q.shape[1], tiles = ceil_div(sentences.longest_queries, sentences.tile_queries);
  const Index cost = (sentences.pairs / most(1, sentences.count * tiles) + 64) * (k.q.shape[3] + 16) / 4;
  with_types(k.q, [&](auto computed, auto stored) {
    using T = decltype(computed);
    using S = decltype(stored);
    parallel_ranges(sentences.count * heads * tiles, cost, [&](Index begin, Index end) {
      const FlushSubnormals flush;
      QueryTile<T, S> tile(k);
      Forward<T, S> forward(k);
      for (Index task = begin; task < end; ++task) {
        const Index s = task / (heads * tiles), first = task % tiles * sentences.tile_queries;
        if (first >= sentences[s].queries) continue;
        const Index head = task / tiles % heads, next = (head + 1) % heads;
        if (first == 0)
          tile.ahead.template aim<S>(sentences, s + (next == 0), next, next * k.k.shape[1] / heads, {&k.q, &k.y},
                                     {&k.k, &k.v});
        tile.select(sentences, s, head, first);
        forward.attend(tile);
      }
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
