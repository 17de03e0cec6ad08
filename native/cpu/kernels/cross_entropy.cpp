// Cross-entropy with label smoothing ε, and its gradient, in one visit to each row. Bound by the exponential.
//
//   loss = log Σ exp(x) − (1 − ε) · x[target] − ε · mean(x)
//   ∂loss/∂x = softmax(x) − (1 − ε) · onehot(target) − ε / classes
#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Returns the loss. dx may be null, or x itself.
template <class S, class T>
T cross_entropy(S* dx, T* terms, const S* x, Index n, Index target, T smoothing, T weight) {
  const T shift = softmax_shift(x, n);
  // A term with no weight is left out, because its logits may be −∞.
  const T chosen = smoothing == 1 ? 0 : convert<T>(x[target]) - shift;
  const T mean = smoothing == 0 ? 0 : sum_row<T>(n, [=](auto at) { return at(x) - shift; }) / n;
  const T sum = sum_exp(terms, x, n, shift);
  if (sum == 0) {
    if (dx) clear(dx, n);
    return kInfinity<T>;
  }
  if (dx) {
    const T scale = weight / sum, uniform = weight * smoothing / n, own = terms[target] * scale - uniform;
    along<T>(n, [=](auto at) { at.set(dx, at(terms) * scale - uniform); });
    dx[target] = convert<S>(own - weight * (1 - smoothing));
  }
  return T(::log(double(sum))) - (1 - smoothing) * chosen - smoothing * mean;
}

}  // namespace

void run(const CrossEntropy& k) {
  with_stored_type(k.logits, [&](auto zero) {
    using S = decltype(zero);
    using T = Wide<S>;
    const Index n = k.logits.shape[1];
    parallel_ranges(k.logits.shape[0], 4 * n, [&](Index begin, Index end) {
      const FlushSubnormals flush;
      const Terms<S> terms(n);
      for (Index r = begin; r < end; ++r) {
        const Index target = *k.targets.at<int32_t>(r);
        S* const dx = k.dlogits.at<S>(r);
        T loss = 0;
        if (target == k.ignored) {
          if (dx) clear(dx, n);
        } else {
          if (target < 0 || target >= n) throw Fault{Fault::Kind::Target, target, n};
          const T weight = k.dlosses ? *k.dlosses.at<T>(r) : T(1);
          loss = cross_entropy(dx, terms.beside(dx), k.logits.at<S>(r), n, target, T(k.smoothing), weight);
        }
        if (k.losses) *k.losses.at<T>(r) = loss;
      }
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
