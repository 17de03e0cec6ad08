// softmax(Q Kᵀ / √dₖ) V without the queries × keys matrix. Bound by its two products, then by the exponential.
//
// A task takes one tile of queries past every key that they can see, keeping each query's running maximum and sum, and
// rescaling its output whenever the maximum rises.
#include "cpu/kernels/attention.h"

namespace heed::cpu::HEED_ISA {
namespace {

template <class T>
class Forward {
 public:
  explicit Forward(const Attention& k)
      : k_(k), width_(k.v.shape[3]), values_(kTileKeys * round_up(width_, kLanes<T>)) {}

  void attend(const QueryTile<T>& tile, Lookahead& ahead) {
    const Matrix<T> y = tile.query_rows(k_.y), v = tile.key_rows(k_.v), statistics = tile.query_rows(k_.statistics);
    for (Index i = 0; i < tile.lanes; ++i) top_[i] = -kInfinity<T>, sum_[i] = 0;
    for (Index first = tile.key_begin; first < tile.key_end; first += kTileKeys) {
      const Index count = least(kTileKeys, tile.key_end - first);
      tile.score(weights_, first, count, ahead);
      exponentiate(tile.lanes, count);
      if (k_.dropout) drop(tile, first, count);
      for (Index i = 0; first > tile.key_begin && i < tile.queries; ++i) {
        if (rescale_[i] != 1) scale_row(y.at(i), rescale_[i]);
      }
      multiply<T>({y,
                   {weights_, 1, kTileQueries},
                   as_panels<T>(v.from(first), count, width_, values_),
                   tile.queries,
                   width_,
                   count,
                   first > tile.key_begin,
                   nullptr,
                   &ahead});
    }
    for (Index i = 0; i < tile.queries; ++i) {
      const bool empty = sum_[i] == 0;
      const T inverse = empty ? 0 : 1 / sum_[i];
      empty ? clear(y.at(i), width_) : scale_row(y.at(i), inverse);
      // Kept apart: beside a maximum like −1e9, the logarithm of the sum would round away.
      *statistics.at(i, 0) = empty ? 0 : top_[i];
      *statistics.at(i, 1) = inverse;
    }
  }

 private:
  // Turns scores into exp(score − maximum so far), and notes by how much the earlier ones must now shrink.
  void exponentiate(Index lanes, Index count) {
    for (Index i = 0; i < lanes; i += kLanes<T>) {
      T *const begin = weights_ + i, *const end = begin + count * kTileQueries;
      const Vec<T> before = load(top_ + i);
      Vec<T> top = before, sum = T(0);
#pragma GCC unroll 4
      for (T* p = begin; p < end; p += kTileQueries) top = max(load(p), top);
      const Vec<T> shift = select(top == -kInfinity<T>, T(0), top), rescale = exp_negative(before - shift);
#pragma GCC unroll 2
      for (T* p = begin; p < end; p += kTileQueries) {
        const Vec<T> e = exp_negative(load(p) - shift);
        store(p, e);
        sum += e;
      }
      store(top_ + i, top);
      store(rescale_ + i, select(top == before, T(1), rescale));
      store(sum_ + i, load(sum_ + i) * load(rescale_ + i) + sum);
    }
  }

  void drop(const QueryTile<T>& tile, Index first, Index count) {
    tile.dropout_factors(factors_, first, count);
    for (Index j = 0; j < count * kTileQueries; j += kTileQueries) {
      for (Index p = j; p < j + tile.lanes; p += kLanes<T>)
        store(weights_ + p, load(weights_ + p) * load(factors_ + p));
    }
  }

  void scale_row(T* row, T factor) const {
    along<T>(width_, [=](auto at) { at.set(row, at(row) * factor); });
  }

  const Attention& k_;
  const Index width_;
  const Scratch<T> values_, weight_tile_{kTileKeys * kTileQueries}, factor_tile_{kTileKeys * kTileQueries};
  T *const weights_ = weight_tile_, *const factors_ = factor_tile_;
  alignas(64) T top_[kTileQueries], sum_[kTileQueries], rescale_[kTileQueries];
};

}  // namespace

void run(const Attention& k) {
  const Sentences sentences(k);
  sentences.clear_unused(k.y, false);
  const Index heads = k.q.shape[1], tiles = ceil_div(sentences.longest_queries, sentences.tile_queries);
  const Index cost = (sentences.pairs / most(1, sentences.count * tiles) + 64) * (k.q.shape[3] + 16) / 4;
  with_real_type(k.q, [&](auto zero) {
    using T = decltype(zero);
    parallel_ranges(sentences.count * heads * tiles, cost, [&](Index begin, Index end) {
      const FlushSubnormals flush;
      QueryTile<T> tile(k);
      Forward<T> forward(k);
      NextHead ahead;
      for (Index task = begin; task < end; ++task) {
        const Index s = task / (heads * tiles), first = task % tiles * sentences.tile_queries;
        if (first >= sentences[s].queries) continue;
        const Index head = task / tiles % heads, next = (head + 1) % heads;
        if (first == 0)
          ahead.aim<T>(sentences, s + (next == 0), next, next * k.k.shape[1] / heads, {&k.q, &k.y}, {&k.k, &k.v});
        tile.select(sentences, s, head, first);
        forward.attend(tile, ahead);
      }
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
