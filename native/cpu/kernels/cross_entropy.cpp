// Cross-entropy with label smoothing ε, and its gradient, in one visit to each row. Bound by the exponential.
//
//   loss = log Σ exp(x) − (1 − ε) · x[target] − ε · mean(x)
//   ∂loss/∂x = softmax(x) − (1 − ε) · onehot(target) − ε / classes
#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Returns the loss. dx may be null, or x itself.
template <class T>
T cross_entropy(T* dx, const T* x, Index n, Index target, T smoothing, T weight) {
  const T shift = softmax_shift(x, n);
  // A term with no weight is left out, because its logits may be −∞.
  const T chosen = smoothing == 1 ? 0 : x[target] - shift;
  const T mean = smoothing == 0 ? 0 : sum_row<T>(n, [=](auto at) { return at(x) - shift; }) / n;
  const T sum = sum_exp(dx, x, n, shift);
  if (sum == 0) return kInfinity<T>;
  if (dx) {
    const T scale = weight / sum, uniform = weight * smoothing / n;
    along<T>(n, [=](auto at) { at.set(dx, at(dx) * scale - uniform); });
    dx[target] -= weight * (1 - smoothing);
  }
  return T(::log(double(sum))) - (1 - smoothing) * chosen - smoothing * mean;
}

}  // namespace

void run(const CrossEntropy& k) {
  with_real_type(k.logits, [&](auto zero) {
    using T = decltype(zero);
    const Index n = k.logits.shape[1];
    parallel_each(k.logits.shape[0], 4 * n, [&](Index r) {
      const FlushSubnormals flush;
      const Index target = *k.targets.at<int32_t>(r);
      T* const dx = k.dlogits.at<T>(r);
      T loss = 0;
      if (target == k.ignored) {
        if (dx) clear(dx, n);
      } else {
        if (target < 0 || target >= n) throw Fault{Fault::Kind::Target, target, n};
        loss = cross_entropy(dx, k.logits.at<T>(r), n, target, T(k.smoothing), k.dlosses ? *k.dlosses.at<T>(r) : T(1));
      }
      if (k.losses) *k.losses.at<T>(r) = loss;
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
