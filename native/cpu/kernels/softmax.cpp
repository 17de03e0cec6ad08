// Softmax and log-softmax of rows, and their gradients. Three passes over a row, the last two from cache; bound by the
// exponential. A row of nothing but −∞ has probabilities of zero, and no gradient.
#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

template <class T>
void softmax(T* y, const T* x, Index n, bool logarithm) {
  const T shift = softmax_shift(x, n);
  if (logarithm) {
    const T sum = sum_exp<T>(nullptr, x, n, shift), log_sum = sum == 0 ? 0 : T(::log(double(sum)));
    along<T>(n, [=](auto at) { at.set(y, at(x) - shift - log_sum); });
  } else {
    const T sum = sum_exp(y, x, n, shift), inverse = sum == 0 ? 0 : 1 / sum;
    along<T>(n, [=](auto at) { at.set(y, at(y) * inverse); });
  }
}

template <class T>
void softmax_backward(T* dx, const T* dy, const T* y, Index n, bool logarithm) {
  if (logarithm) {
    const T total = sum_row<T>(n, [=](auto at) { return at(dy); });
    const T probability = sum_exp<T>(dx, y, n, 0);
    if (probability != 0) along<T>(n, [=](auto at) { at.set(dx, at(dy) - at(dx) * total); });
  } else {
    const T expected = sum_row<T>(n, [=](auto at) { return at(dy) * at(y); });
    along<T>(n, [=](auto at) { at.set(dx, at(y) * (at(dy) - expected)); });
  }
}

}  // namespace

void run(const Softmax& k) {
  with_real_type(k.x, [&](auto zero) {
    using T = decltype(zero);
    const Index n = k.x.shape[1];
    parallel_each(k.x.shape[0], 4 * n, [&](Index r) { softmax(k.y.at<T>(r), k.x.at<T>(r), n, k.log); });
  });
}

void run(const SoftmaxBackward& k) {
  with_real_type(k.y, [&](auto zero) {
    using T = decltype(zero);
    const Index n = k.y.shape[1];
    parallel_each(k.y.shape[0], 2 * n,
                  [&](Index r) { softmax_backward(k.dx.at<T>(r), k.dy.at<T>(r), k.y.at<T>(r), n, k.log); });
  });
}

}  // namespace heed::cpu::HEED_ISA
