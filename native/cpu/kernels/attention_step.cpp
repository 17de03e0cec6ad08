// One query for each row and head, against keys that a table of places finds in a pool. Bound by reading the pool.
//
// A task takes all of a row's heads, which lie side by side there, four keys at a time: few enough for the reads to be
// sequential, and for keys that are a page apart to stay in L1 while each query of their group meets them. Where rows
// are too few to occupy the threads, their keys are dealt into parts, which suits any number of heads and leaves each
// thread whole rows of the pool to read.
#include "cpu/kernels/attention.h"
#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Lane j of the result is the sum of rows[j].
template <class T, int Step = 1>
HEED_INLINE Vec<T> sums_of(Vec<T> (&rows)[kLanes<T>]) {
  if constexpr (Step == kLanes<T>) {
    return rows[0];
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < kLanes<T> / (2 * Step); ++i) {
      const Vec<T> a = rows[2 * i], b = rows[2 * i + 1];
      rows[i] = shuffle<Blocks<Step, false>>(a, b) + shuffle<Blocks<Step, true>>(a, b);
    }
    return sums_of<T, 2 * Step>(rows);
  }
}

// What a part leaves for each head: its weighted values, not yet divided, and then their maximum score and their sum.
Index share_size(const AttentionStep& k) { return round_up(k.y.shape[2] + 2, kLanes<float>); }

// Some of one row's keys. T is computed in, and S is what the pool stores.
template <class T, class S>
class Part {
 public:
  Part(const AttentionStep& k, Index b, Index part, Index parts) : k_(k), b_(b), length_(*k.lengths.at<int32_t>(b)) {
    if (length_ < 0 || length_ > k.places.shape[1]) throw Fault{Fault::Kind::KeyLength, length_, k.places.shape[1]};
    const Index seen = k.window ? least(k.window, length_) : length_;
    first_ = length_ - seen + seen * part / parts;
    count_ = length_ - seen + seen * (part + 1) / parts - first_;
    for (Index j = 0; j < count_; ++j) {
      if (place(j) < 0 || place(j) >= k.k.shape[0]) throw Fault{Fault::Kind::Index, place(j), k.k.shape[0]};
    }
    clear(zeros_.get(), most(key_width_, value_width_));
  }

  void attend(T* shares) const {
    if (k_.new_k && count_ > 0 && first_ + count_ == length_) append(k_.k, k_.new_k), append(k_.v, k_.new_v);
    const Index stride = round_up(count_, L);
    const Scratch<T> weights(heads_ * stride);
    const Scratch<T> products(heads_ * L * L);  // for each head, a vector for each of L keys, to be summed together
    each_block(k_.k, [&](const S* const(&keys)[kKeys], Index first, Index h) HEED_INLINE_LAMBDA {
      const T* const query = k_.q.at<T>(b_, h);
      Vec<T> dots[kKeys] = {};
      along<T>(key_width_, [&](auto at) HEED_INLINE_LAMBDA {
        const Vec<T> q = at(query);
#pragma GCC unroll 4
        for (int j = 0; j < kKeys; ++j) dots[j] += q * at(keys[j]);
      });
      T* const own = products + h * L * L;
      const Index filled = first % L + kKeys;
#pragma GCC unroll 4
      for (int j = 0; j < kKeys; ++j) store(own + (first % L + j) * L, dots[j]);
      if (filled < L && first + kKeys < count_) return;
      Vec<T> all[L];
#pragma GCC unroll 16
      for (int j = 0; j < L; ++j) all[j] = j < filled ? load(own + j * L) : T(0);
      store(weights + h * stride + first / L * L, sums_of<T>(all) * T(k_.scale));
    });
    for (Index h = 0; h < heads_; ++h) weigh(weights + h * stride, h, shares + h * share_size(k_));
    each_block(k_.v, [&](const S* const(&values)[kKeys], Index first, Index h) HEED_INLINE_LAMBDA {
      T* const y = shares + h * share_size(k_);
      Vec<T> own[kKeys];
      for (int j = 0; j < kKeys; ++j) own[j] = weights[h * stride + first + j];
      along<T>(value_width_, [&](auto at) HEED_INLINE_LAMBDA {
        Vec<T> sum = first > 0 ? at(y) : T(0);
#pragma GCC unroll 4
        for (int j = 0; j < kKeys; ++j) sum += at(values[j]) * own[j];
        at.set(y, sum);
      });
    });
  }

 private:
  static constexpr int L = kLanes<T>, kKeys = L < 4 ? L : 4;

  Index place(Index j) const { return *k_.places.at<int32_t>(b_, first_ + j); }

  void append(const View& pool, const View& newest) const {
    for (Index g = 0; g < pool.shape[1]; ++g) {
      along<T>(pool.shape[2], [&](auto at) { at.set(pool.at<S>(place(count_ - 1), g), at(newest.at<T>(b_, g))); });
    }
  }

  // Calls f(rows, first key, head) for each kKeys keys and each query head. Rows past the last key are zeros.
  template <class F>
  HEED_INLINE void each_block(const View& pool, F f) const {
    const Index key_heads = pool.shape[1], group = heads_ / key_heads, step = pool.strides[1];
    for (Index first = 0; first < count_; first += kKeys) {
      // The next rows are asked for meanwhile: after the last keys, the first values.
      const Index live = least(kKeys, count_ - first), ahead = first + kKeys < count_ ? first + kKeys : 0;
      const View& later = ahead > 0 ? pool : k_.v;
      const S *rows[kKeys], *next[kKeys];
      for (int j = 0; j < kKeys; ++j) {
        rows[j] = j < live ? pool.at<S>(place(first + j)) : zeros_.get();
        next[j] = later.at<S>(place(least(ahead + j, count_ - 1)));
      }
      for (Index g = 0; g < key_heads; ++g) {
        for (Index d = 0; d < later.shape[2]; d += 64 / sizeof(S)) {
          for (int j = 0; j < kKeys; ++j) __builtin_prefetch(next[j] + g * later.strides[1] + d);
        }
        for (Index h = g * group; h < (g + 1) * group; ++h) f(rows, first, h);
        for (int j = 0; j < live; ++j) rows[j] += step;
      }
    }
  }

  // Turns one head's scaled products into exp(score − maximum).
  void weigh(T* row, Index h, T* share) const {
    if (const T cap = T(k_.softcap); cap > 0) {
      along<T>(count_, [=](auto at) { at.set(row, tanh(at(row) * (1 / cap)) * cap); });
    }
    for (Index j = 0; k_.bias && j < count_; ++j) {
      row[j] += *k_.bias.at<T>(h, least(length_ - 1 - first_ - j, k_.bias.shape[1] - 1));
    }
    share[value_width_] = softmax_shift(row, count_);
    share[value_width_ + 1] = sum_exp(row, row, count_, share[value_width_]);
    clear(row + count_, round_up(count_, L) - count_);
  }

  const AttentionStep& k_;
  const Index b_, length_, heads_ = k_.q.shape[1], key_width_ = k_.q.shape[2], value_width_ = k_.y.shape[2];
  const Scratch<S> zeros_{most(key_width_, value_width_)};
  Index first_, count_;
};

// Joins the shares[parts, heads] of row b into y.
template <class T>
void finish(const AttentionStep& k, Index b, const T* shares, Index parts) {
  const Index heads = k.y.shape[1], width = k.y.shape[2];
  for (Index h = 0; h < heads; ++h) {
    const auto each_share = [&](auto f) {
      for (Index part = 0; part < parts; ++part) {
        const T* const share = shares + (part * heads + h) * share_size(k);
        if (share[width + 1] != 0) f(share, share[width], share[width + 1]);
      }
    };
    T top = -kInfinity<T>, total = 0;
    const auto shrink = [&](T own_top) { return parts == 1 ? 1 : exp_negative(Vec<T>(own_top - top)).raw[0]; };
    each_share([&](const T*, T own_top, T) { top = own_top > top ? own_top : top; });
    each_share([&](const T*, T own_top, T sum) { total += sum * shrink(own_top); });
    T* const y = k.y.at<T>(b, h);
    clear(y, width);
    each_share([&](const T* share, T own_top, T) {
      const T factor = shrink(own_top) / total;
      along<T>(width, [=](auto at) { at.set(y, at(y) + at(share) * factor); });
    });
  }
}

template <class T, class S>
void step(const AttentionStep& k) {
  const Index rows = k.q.shape[0], size = k.q.shape[1] * share_size(k), threads = thread_count();
  if (rows == 0 || size == 0) return;
  Index keys = 0;  // of a row, on average
  for (Index b = 0; b < rows; ++b) keys += most(0, least(*k.lengths.at<int32_t>(b), k.places.shape[1]));
  keys = k.window ? least(k.window, keys / rows) : keys / rows;
  const Index cost = (keys + kLanes<T>)*size;
  Index parts = 1;
  while (rows * parts % threads != 0 && rows * parts < 4 * threads && cost / (parts + 1) >= kGrain) ++parts;
  const Scratch<T> shared(parts > 1 ? rows * parts * size : 0);
  parallel_ranges(rows * parts, cost / parts, [&](Index begin, Index end) {
    const FlushSubnormals flush;
    const Scratch<T> own(size);
    for (Index task = begin; task < end; ++task) {
      Part<T, S>(k, task / parts, task % parts, parts).attend(parts > 1 ? shared + task * size : own);
      if (parts == 1) finish<T>(k, task, own, 1);
    }
  });
  for (Index b = 0; parts > 1 && b < rows; ++b) finish<T>(k, b, shared + b * parts * size, parts);
}

}  // namespace

void run(const AttentionStep& k) {
  with_types(k.k, [&](auto computed, auto stored) { step<decltype(computed), decltype(stored)>(k); });
}

}  // namespace heed::cpu::HEED_ISA
