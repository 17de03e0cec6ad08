// Uniform and normal numbers. Element i comes from draw i / 2 of the stream: a uniform one from word i % 2, and a
// normal one by Box and Muller's method from both words.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

void run(const Random& k) {
  with_real_type(k.y, [&](auto zero) {
    using T = decltype(zero);
    constexpr Index kBlock = 2 * kLanes<uint32_t>;
    const Index n = k.y.shape[0];
    parallel_each(ceil_div(n, kBlock), 8 * kBlock, [&](Index block) {
      const Index first = block * kLanes<uint32_t>;
      Words words[4];
      philox<Words>(k.stream, lane_numbers<uint32_t>() + uint32_t(first), uint32_t(first >> 32), 0u, words);
      T values[kBlock];
      for (int lane = 0; lane < kLanes<uint32_t>; ++lane) {
        // 24 bits, which float32 holds exactly, so that no value rounds up to 1.
        const double u = (words[0].raw[lane] >> 8) * 0x1p-24, v = (words[1].raw[lane] >> 8) * 0x1p-24;
        const double radius = k.normal ? ::sqrt(-2 * ::log(1 - u)) : 0;
        values[2 * lane] = T(k.normal ? radius * ::cos(2 * M_PI * v) : u);
        values[2 * lane + 1] = T(k.normal ? radius * ::sin(2 * M_PI * v) : v);
      }
      std::memcpy(k.y.at<T>(block * kBlock), values, least(kBlock, n - block * kBlock) * sizeof(T));
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
