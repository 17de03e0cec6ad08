// The passes over one contiguous row that softmax, the loss and the norm are made of.
#pragma once

#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

// Combines term(place) along a row, in four chains so that no step waits for the one before it.
template <class T, class Term, class Combine>
HEED_INLINE T fold_row(Index n, T neutral, Term term, Combine combine) {
  constexpr Index L = kLanes<T>;
  Vec<T> totals[4] = {neutral, neutral, neutral, neutral};
  Index i = 0;
  for (; i + 4 * L <= n; i += 4 * L) {
#pragma GCC unroll 4
    for (int c = 0; c < 4; ++c) totals[c] = combine(totals[c], term(Place<T, true>{i + c * L, L}));
  }
  along<T>(n - i, [&](auto at) HEED_INLINE_LAMBDA {
    at.index += i;
    totals[0] = combine(totals[0], at.pad(term(at), neutral));
  });
  return fold(combine(combine(totals[0], totals[1]), combine(totals[2], totals[3])), combine);
}

template <class T, class Term>
HEED_INLINE T sum_row(Index n, Term term) {
  return fold_row<T>(n, 0, term, [](Vec<T> a, Vec<T> b) { return a + b; });
}

// What softmax subtracts from a row: its maximum, or 0 if it holds nothing but −∞.
template <class S, class T = Wide<S>>
HEED_INLINE T softmax_shift(const S* x, Index n) {
  const T top = fold_row<T>(
      n, -kInfinity<T>, [=](auto at) { return at(x); }, [](auto a, auto b) { return max(a, b); });
  return top == -kInfinity<T> ? 0 : top;
}

// Σ exp(x − shift), with the terms left in y unless it is null. Memory would be idle meanwhile, so it fetches the row
// that starts `next` elements further on.
template <class T, class S>
HEED_INLINE T sum_exp(T* y, const S* x, Index n, T shift, Index next = 0) {
  return sum_row<T>(n, [=](auto at) HEED_INLINE_LAMBDA {
    if (next) __builtin_prefetch(x + next + at.index, 0, 2);
    const Vec<T> e = exp_negative(at(x) - shift);
    if (y) at.set(y, e);
    return e;
  });
}

// Where a row's terms wait between two passes: in the output itself, unless that would round them.
template <class S>
class Terms {
 public:
  explicit Terms(Index n) : wide_(std::is_same_v<S, BFloat16> ? n : 0) {}
  Wide<S>* beside([[maybe_unused]] S* output) const {
    if constexpr (std::is_same_v<S, BFloat16>) return output ? wide_.get() : nullptr;
    return reinterpret_cast<Wide<S>*>(output);
  }

 private:
  Scratch<Wide<S>> wide_;
};

}  // namespace heed::cpu::HEED_ISA
