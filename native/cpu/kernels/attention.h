// What attention's forward and backward passes share: finding a head, and scoring one tile of it.
//
// A tile of scores is held transposed, a row for each key and a lane for each query. Softmax then runs down columns
// with no horizontal step, and K is the left side of the product, so it is read in place whatever its strides.
#pragma once

#include "cpu/kernels/attention_product.h"

namespace heed::cpu::HEED_ISA {

// Whole numbers of register tiles, of vectors and of dropout groups; two tiles of scores fit L1 or nearly.
constexpr Index kTileQueries = 48, kTileKeys = 96;

// Calls f with the type to compute in, and the type that `view` stores.
template <class F>
HEED_INLINE void with_types(const View& view, F&& f) {
  view.dtype == DType::BFloat16 ? f(float{}, BFloat16{}) : with_real_type(view, [&](auto zero) { f(zero, zero); });
}

// Where one sentence lies in the operands.
struct Sentence {
  Index batch, first_query, queries, first_key, keys;
  Index live_keys;  // those within its key length
};

// All the sentences of a call, from lengths and offsets that have been checked.
class Sentences {
 public:
  explicit Sentences(const Attention& k);

  const Index count;
  Index longest_queries = 0, longest_keys = 0;
  Index tile_queries =
      kTileQueries;  // fewer for short causal sentences or windows, so that more of what is hidden is skipped
  Index pairs = 0;   // of a query and a key, in all
  const Sentence& operator[](Index s) const { return list_.get()[s]; }

  // Zeroes the rows of a packed view[1, heads, tokens, Width] that belong to no sentence.
  void clear_unused(const View& view, bool keys) const;

 private:
  const Scratch<Sentence> list_;
  const bool packed_;
};

template <class T>
Matrix<T> head_matrix(const View& view, Index batch, Index head, Index first_row) {
  return {view.at<T>(batch, head, first_row), view.strides[2], view.strides[3]};
}

// Short sentences spend longer waiting for their operands than multiplying them, unless each head asks for the next's.
class NextHead : public Lookahead {
 public:
  NextHead() : Lookahead(4096) {}  // a quarter of a megabyte

  // The operands are shaped like q, and like k. Past the last sentence there is nothing to ask for.
  template <class T, size_t Queries, size_t Keys>
  void aim(const Sentences& sentences, Index s, Index head, Index key_head, const View* const (&like_q)[Queries],
           const View* const (&like_k)[Keys]) {
    clear();
    if (s >= sentences.count || sentences[s].keys > 2 * kTileKeys) return;
    const Sentence& it = sentences[s];
    for (const View* x : like_q) add(head_matrix<T>(*x, it.batch, head, it.first_query), it.queries, x->shape[3]);
    for (const View* x : like_k) add(head_matrix<T>(*x, it.batch, key_head, it.first_key), it.keys, x->shape[3]);
  }
};

// to = from · factor, along one row, rounded if `to` holds bfloat16.
template <class T, class S>
HEED_INLINE void scale_row(S* to, const T* from, Index width, T factor) {
  along<T>(width, [=](auto at) { at.set(to, at(from) * factor); });
}

// Up to kTileQueries queries of one head, to be scored against its keys a tile at a time.
template <class T, class S>
class QueryTile {
 public:
  explicit QueryTile(const Attention& k);

  void select(const Sentences& sentences, Index s, Index head, Index first);

  // scores[key][query] for keys [first_key, first_key + count), capped and masked, in multiples of `unit`. Under a
  // softcap, `cap_slopes` may ask for the same tile of the cap's derivative.
  void score(T* scores, Index first_key, Index count, T* cap_slopes = nullptr) const;
  // The same tile of dropout's factors, 0 or its scale.
  void dropout_factors(T* factors, Index first_key, Index count) const;

  // These queries' rows of an operand shaped like q, and their keys' rows of one shaped like k.
  template <class M = S>
  Matrix<M> query_rows(const View& view) const {
    return head_matrix<M>(view, sentence_.batch, head_, sentence_.first_query + first_);
  }
  Matrix<S> key_rows(const View& view) const {
    return head_matrix<S>(view, sentence_.batch, key_head_, sentence_.first_key);
  }
  // Their rows of one shaped like the mask.
  template <class M>
  Matrix<M> mask_rows(const View& view) const {
    return head_matrix<M>(view, sentence_.batch, head_, first_);
  }

  NextHead ahead;
  const Multiplier<T, S> multiply;
  // Where nothing is added to the scores and their order is kept, the scale waits for the exponential, to save a pass.
  const bool scaled_late;
  const T unit;

  Index queries = 0;
  Index lanes = 0;                   // queries, rounded up to whole vectors
  Index key_begin = 0, key_end = 0;  // no query here sees a key outside these

 private:
  void scale_and_cap(T* scores, Index count, T* slopes) const;
  template <class M>
  void apply_mask(T* scores, Index first_key, Index count) const;
  void hide_distant(T* scores, Index first_key, Index count) const;

  const Attention& k_;
  RightSide<T, S> transposed_;
  const Scratch<T> mask_tile_;
  Sentence sentence_{};
  Index head_ = 0, key_head_ = 0, first_ = 0, dropout_row_ = 0;
  Index position_ = 0;  // of the first query among the keys, with which the queries are aligned at the end
};

}  // namespace heed::cpu::HEED_ISA
