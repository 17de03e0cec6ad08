// Uniform and normal numbers, a vector of draws from Philox at a time.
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
        random_pair(words[0].raw[lane], words[1].raw[lane], k.normal, values + 2 * lane);
      }
      std::memcpy(k.y.at<T>(block * kBlock), values, least(kBlock, n - block * kBlock) * sizeof(T));
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
