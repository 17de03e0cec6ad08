// The gradients of attention, with each tile of weights P computed again from the saved maximum and sum. Bound by its
// five products.
//
//   dV = Pᵀ dY      dS = P ∘ (dY Vᵀ − rowsum(dY ∘ Y))      dQ = dS K · scale      dK = dSᵀ Q · scale
//
// A task owns a sentence's key head with all the query heads that it serves, so no two tasks add to the same row.
// Where those are too few to occupy the threads, the queries are dealt into parts, each with a dK and dV of its own.
#include "cpu/kernels/attention.h"

namespace heed::cpu::HEED_ISA {
namespace {

template <class T, class S>
class Backward {
 public:
  Backward(const AttentionBackward& k, const Sentences& sentences) : k_(k), sentences_(sentences) {}

  // Takes every `parts`-th tile of queries, from number `part`.
  void key_head(Index s, Index key_head, Index part, Index parts) {
    const Sentence& it = sentences_[s];
    const auto rows = [&](auto zero, const View& view) {
      return head_matrix<decltype(zero)>(view, it.batch, key_head, it.first_key);
    };
    const Matrix<T> dk = rounds_keys_ ? Matrix<T>{dk_sums_, key_width_, 1} : rows(T{}, k_.dk);
    const Matrix<T> dv = rounds_keys_ ? Matrix<T>{dv_sums_, value_width_, 1} : rows(T{}, k_.dv);
    written_ = 0;
    const Index group = f_.q.shape[1] / f_.k.shape[1];
    const Index next = (key_head + 1) % f_.k.shape[1];
    tile_.ahead.template aim<S>(sentences_, s + (next == 0), next * group, next, {&f_.q, &k_.dy, &f_.y, &k_.dq},
                                {&f_.k, &f_.v, &k_.dk, &k_.dv});
    for (Index head = key_head * group; head < (key_head + 1) * group; ++head) {
      for (Index step = sentences_.tile_queries, first = part * step; first < it.queries; first += parts * step) {
        tile_.select(sentences_, s, head, first);
        query_tile(dk, dv);
      }
    }
    clear_keys(dk, dv, it.keys);
    if (rounds_keys_)
      round(rows(S{}, k_.dk), dk, it.keys, key_width_), round(rows(S{}, k_.dv), dv, it.keys, value_width_);
  }

 private:
  static constexpr bool kRounds = !std::is_same_v<S, T>;

  static void round(Matrix<S> to, Matrix<T> sums, Index rows, Index width) {
    for (Index i = 0; i < rows; ++i) along<T>(width, [=](auto at) { at.set(to.at(i), at(sums.at(i))); });
  }

  void clear_keys(Matrix<T> dk, Matrix<T> dv, Index end) {
    for (; written_ < end; ++written_) clear(dk.at(written_), key_width_), clear(dv.at(written_), value_width_);
  }

  void query_tile(Matrix<T> dk, Matrix<T> dv) {
    const Index queries = tile_.queries;
    const Matrix<T> dq = kRounds ? Matrix<T>{dq_sums_, key_width_, 1} : tile_.template query_rows<T>(k_.dq);
    const Matrix<S> dy = tile_.query_rows(k_.dy), keys = tile_.key_rows(f_.k), values = tile_.key_rows(f_.v);
    dy_rows_.set(dy, queries, value_width_);
    dy_transposed_.set(dy.transposed(), value_width_, queries);
    q_rows_.set(tile_.query_rows(f_.q), queries, key_width_);
    load_row_terms(dy);
    for (Index i = 0; tile_.key_end == 0 && i < queries; ++i) clear(dq.at(i), key_width_);

    const Matrix<T> p{weights_, kTileQueries, 1}, ds{slopes_, kTileQueries, 1};
    for (Index first = tile_.key_begin; first < tile_.key_end; first += kTileKeys) {
      const Index count = least(kTileKeys, tile_.key_end - first);
      tile_.score(weights_, first, count, cap_slopes_);
      tile_.multiply(ds, values.from(first), count, dy_transposed_, false, true);
      if (f_.dropout) tile_.dropout_factors(factors_, first, count);
      const bool plain = !k_.dmask && f_.softcap == 0;
      through_softmax(count, plain ? T(f_.scale) : T(1));
      if (k_.dmask) add_to_mask(first, count);
      if (!plain) through_cap(count);
      const bool adding = first < written_;
      clear_keys(dk, dv, adding ? first + count : first);
      tile_.multiply(dv.from(first), p, count, dy_rows_, adding);
      tile_.multiply(dk.from(first), ds, count, q_rows_, adding);
      written_ = most(written_, first + count);
      k_rows_.set(keys.from(first), count, key_width_);
      tile_.multiply(dq, ds.transposed(), queries, k_rows_, first > tile_.key_begin);
    }
    if (kRounds) round(tile_.query_rows(k_.dq), dq, queries, key_width_);
  }

  void load_row_terms(Matrix<S> dy) {
    const Matrix<S> y = tile_.query_rows(f_.y);
    const Matrix<T> statistics = tile_.template query_rows<T>(f_.statistics);
    for (Index i = 0; i < tile_.queries; ++i) {
      const auto dot = [&](const auto* row) {
        Vec<T> sums = T(0);
        along<T>(value_width_, [&](auto at) { sums += at(y.at(i)) * at(row); });
        return sum_of(sums);
      };
      if (dy.column_stride != 1) pack(dy_row_.get(), 0, dy.from(i), 1, value_width_);
      expected_[i] = dy.column_stride == 1 ? dot(dy.at(i)) : dot(dy_row_.get());
      top_[i] = *statistics.at(i, 0), inverse_[i] = *statistics.at(i, 1);
    }
    for (Index i = tile_.queries; i < tile_.lanes; ++i) top_[i] = inverse_[i] = expected_[i] = 0;
  }

  // Turns the scores into P after dropout, and dY Vᵀ into dS · scale.
  void through_softmax(Index count, T scale) {
    T *const weights = weights_, *const slopes = slopes_;
    const T unit = tile_.unit;
    const T* const factors = f_.dropout ? factors_.get() : nullptr;
    for (Index i = 0; i < tile_.lanes; i += kLanes<T>) {
      const Vec<T> top = load(top_ + i), inverse = load(inverse_ + i), expected = load(expected_ + i);
      for (Index at = i; at < count * kTileQueries; at += kTileQueries) {
        const Vec<T> p = weight_of<S>(load(weights + at) - top, unit) * inverse;
        const Vec<T> kept = factors ? p * load(factors + at) : p;
        store(weights + at, kept);
        store(slopes + at, (kept * load(slopes + at) - p * expected) * scale);
      }
    }
  }

  // The mask takes dS before it passes back through the cap and the scale.
  void add_to_mask(Index first, Index count) {
    const Matrix<T> dmask = tile_.template mask_rows<T>(k_.dmask).from(0, first);
    for (Index i = 0; i < tile_.queries; ++i) {
      for (Index j = 0; j < count; ++j) *dmask.at(i, j) += slopes_.get()[j * kTileQueries + i];
    }
  }

  void through_cap(Index count) {
    const Vec<T> scale = T(f_.scale);
    const bool capped = f_.softcap > 0;
    for (Index i = 0; i < tile_.lanes; i += kLanes<T>) {
      for (Index at = i; at < count * kTileQueries; at += kTileQueries) {
        store(slopes_ + at, load(slopes_ + at) * (capped ? load(cap_slopes_ + at) * scale : scale));
      }
    }
  }

  static constexpr Index kTile = kTileKeys * kTileQueries;
  const AttentionBackward& k_;
  const Sentences& sentences_;
  const Attention& f_ = k_.forward;
  QueryTile<T, S> tile_{f_};
  Index written_ = 0;  // how many rows of this head's dk and dv hold sums so far
  const Index key_width_ = f_.q.shape[3], value_width_ = f_.v.shape[3];
  const Scratch<T> weights_{kTile}, slopes_{kTile}, factors_{kTile}, cap_slopes_{f_.softcap > 0 ? kTile : 0};
  RightSide<T, S> dy_rows_{f_, kTileQueries, value_width_}, dy_transposed_{f_, value_width_, kTileQueries};
  RightSide<T, S> q_rows_{f_, kTileQueries, key_width_}, k_rows_{f_, kTileKeys, key_width_};
  const Scratch<T> dy_row_{round_up(value_width_, kLanes<T>)};
  // A gradient in bfloat16 is summed apart, and rounded when it is whole.
  const bool rounds_keys_ = k_.dk.dtype == DType::BFloat16;
  const Index summed_keys_ = rounds_keys_ ? sentences_.longest_keys : 0;
  const Scratch<T> dk_sums_{summed_keys_ * key_width_}, dv_sums_{summed_keys_ * value_width_};
  const Scratch<T> dq_sums_{kRounds ? kTileQueries * key_width_ : 0};
  alignas(64) T top_[kTileQueries], inverse_[kTileQueries], expected_[kTileQueries];
};

constexpr Index kMostParts = 8;  // each costs a dK and a dV

// Into how many parts to deal the queries, so that `tasks` of them can be shared evenly between the threads.
Index part_count(const AttentionBackward& k, Index tasks, Index queries) {
  const Index threads = thread_count(), limit = k.dmask ? 1 : least(kMostParts, queries / (2 * kTileQueries));
  Index parts = 1;
  while (parts < limit && tasks * parts % threads != 0 && tasks * parts < 8 * threads) ++parts;
  return parts;
}

template <class T, class S>
void backward(const AttentionBackward& k) {
  const Attention& f = k.forward;
  const Sentences sentences(f);
  sentences.clear_unused(k.dq, false);
  // Sentences or heads that share a learned mask go to one task too.
  const Index heads = f.k.shape[1];
  const Index sentence_span = k.dmask && (k.dmask.strides[0] == 0 || f.query_offsets) ? most(1, sentences.count) : 1;
  const Index head_span = k.dmask && k.dmask.strides[1] == 0 ? most(1, heads) : 1, across = heads / head_span;
  const Index tasks = sentences.count / sentence_span * across;
  const Index parts = part_count(k, tasks, sentences.longest_queries), size = k.dk.count() + k.dv.count();
  const Scratch<T> more((parts - 1) * size);
  const auto share = [&](Index part) {
    AttentionBackward own = k;
    if (part == 0) return own;
    own.dk.data = more + (part - 1) * size;
    own.dv.data = own.dk.at<T>() + k.dk.count();
    own.dk.dtype = own.dv.dtype = dtype_of<T>();
    make_dense(own.dk), make_dense(own.dv);
    return own;
  };
  for (Index part = 0; part < parts; ++part) {
    sentences.clear_unused(share(part).dk, true);
    sentences.clear_unused(share(part).dv, true);
  }

  const Index cost = (sentences.pairs / most(1, sentences.count * parts) + 64) * (f.q.shape[3] + 16) / 2;
  parallel_ranges(parts * tasks, cost, [&](Index begin, Index end) {
    const FlushSubnormals flush;
    for (Index part = begin / tasks; part * tasks < end; ++part) {
      const AttentionBackward own = share(part);
      Backward<T, S> backward(own, sentences);
      for (Index task = most(0, begin - part * tasks); task < least(tasks, end - part * tasks); ++task) {
        for (Index s = 0; s < sentence_span; ++s) {
          for (Index h = 0; h < head_span; ++h) backward.key_head(task / across + s, task % across + h, part, parts);
        }
      }
    }
  });
  // Last to first, since only the first may round.
  for (Index part = parts - 1; part > 0; --part) {
    const AttentionBackward to = share(part - 1), from = share(part);
    run(Map{Function::add, to.dk, {to.dk, from.dk, {}}, {}});
    run(Map{Function::add, to.dv, {to.dv, from.dv, {}}, {}});
  }
}

}  // namespace

void run(const AttentionBackward& k) {
  with_types(k.dq, [&](auto computed, auto stored) { backward<decltype(computed), decltype(stored)>(k); });
}

}  // namespace heed::cpu::HEED_ISA
