// One step of Adam (Kingma and Ba, 2015) in one pass: four arrays read and three written. Bound by memory.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

void run(const Adam& k) {
  with_real_type(k.parameter, [&](auto zero) {
    using T = decltype(zero);
    const T beta1 = T(k.beta1), beta2 = T(k.beta2), rest1 = T(1 - k.beta1), rest2 = T(1 - k.beta2);
    const T epsilon = T(k.epsilon), l2 = T(k.l2), decay = T(k.decay);
    // Both averages start from zero. These two factors undo that bias.
    const T rate = T(k.rate / (1 - ::pow(k.beta1, k.step))), unbias = T(1 / ::sqrt(1 - ::pow(k.beta2, k.step)));
    parallel_ranges(k.parameter.shape[0], 4, [&](Index begin, Index end) {
      const FlushSubnormals flush;
      T *parameter = k.parameter.at<T>(begin), *mean = k.mean.at<T>(begin), *square = k.square.at<T>(begin);
      const T* gradient = k.gradient.at<T>(begin);
      along<T>(end - begin, [=](auto at) {
        const Vec<T> p = at(parameter), g = at(gradient) + p * l2;
        const Vec<T> m = at(mean) * beta1 + g * rest1, v = at(square) * beta2 + g * g * rest2;
        at.set(mean, m);
        at.set(square, v);
        at.set(parameter, p * decay - m * rate / (sqrt(v) * unbias + epsilon));
      });
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
