// Softmax and log-softmax of rows, and their gradients. Three passes over a row, the last two from cache; bound by the
// exponential. A row of nothing but −∞ has probabilities of zero, and no gradient.
#include "cpu/kernels/rows.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kLongRow = 4096;  // the processor fetches the whole of a shorter one ahead by itself

template <class S, class T>
void softmax(S* y, T* terms, const S* x, Index n, Index next, bool logarithm) {
  const T shift = softmax_shift(x, n);
  if (logarithm) {
    const T sum = sum_exp<T>(nullptr, x, n, shift, next), log_sum = sum == 0 ? 0 : T(::log(double(sum)));
    along<T>(n, [=](auto at) { at.set(y, at(x) - shift - log_sum); });
  } else {
    const T sum = sum_exp(terms, x, n, shift, next), inverse = sum == 0 ? 0 : 1 / sum;
    along<T>(n, [=](auto at) { at.set(y, at(terms) * inverse); });
  }
}

template <class S, class T>
void softmax_backward(S* dx, T* terms, const S* dy, const S* y, Index n, bool logarithm) {
  if (logarithm) {
    const T total = sum_row<T>(n, [=](auto at) { return at(dy); });
    if (sum_exp<T>(terms, y, n, 0) == 0) return clear(dx, n);
    along<T>(n, [=](auto at) { at.set(dx, at(dy) - at(terms) * total); });
  } else {
    const T expected = sum_row<T>(n, [=](auto at) { return at(dy) * at(y); });
    along<T>(n, [=](auto at) { at.set(dx, at(y) * (at(dy) - expected)); });
  }
}

// Calls f(r, terms) for each row of `output`.
template <class S, class F>
void each_row(const View& output, const F& f) {
  parallel_ranges(output.shape[0], 4 * output.shape[1], [&](Index begin, Index end) {
    const Terms<S> terms(output.shape[1]);
    for (Index r = begin; r < end; ++r) f(r, terms.beside(output.at<S>(r)));
  });
}

}  // namespace

void run(const Softmax& k) {
  const Index next = k.x.shape[1] >= kLongRow ? k.x.strides[0] : 0;
  with_stored_type(k.x, [&](auto zero) {
    using S = decltype(zero);
    each_row<S>(
        k.y, [&](Index r, Wide<S>* terms) { softmax(k.y.at<S>(r), terms, k.x.at<S>(r), k.x.shape[1], next, k.log); });
  });
}

void run(const SoftmaxBackward& k) {
  with_stored_type(k.y, [&](auto zero) {
    using S = decltype(zero);
    each_row<S>(k.dx, [&](Index r, Wide<S>* terms) {
      softmax_backward(k.dx.at<S>(r), terms, k.dy.at<S>(r), k.y.at<S>(r), k.y.shape[1], k.log);
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
