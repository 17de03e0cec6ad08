// Uniform and normal numbers, a vector of draws from Philox at a time.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr int kDraws = kLanes<uint32_t>;  // each gives two elements

// random_pair of core/philox.h, for a vector of draws.
void draw(float* values, const Words (&words)[4], const Random& k) {
  using V = Vec<float>;
  const auto uniform = [](Words bits) { return V(__builtin_convertvector(V::Mask(bits.raw >> 8), V::Raw)) * 0x1p-24f; };
  V even = uniform(words[0]), odd = uniform(words[1]);
  if (k.normal) {
    const V radius = sqrt(log(1.f - even) * -2.f), quarters = rint(odd * 4.f),
            rest = (odd * 4.f - quarters) * float(M_PI_2);
    even = radius * turned_sine(rest, quarters + 1.f), odd = radius * turned_sine(rest, quarters);
  }
  store(values, shuffle<Zip<kDraws, false>>(even, odd));
  store(values + kDraws, shuffle<Zip<kDraws, true>>(even, odd));
}

void draw(double* values, const Words (&words)[4], const Random& k) {
  for (int i = 0; i < kDraws; ++i) random_pair(words[0].raw[i], words[1].raw[i], k.normal, values + 2 * i);
}

void draw(int32_t* values, const Words (&words)[4], const Random& k) {
  for (int i = 0; i < kDraws; ++i) {
    values[2 * i] = random_whole(words[0].raw[i], words[1].raw[i], k.low, k.high);
    values[2 * i + 1] = random_whole(words[2].raw[i], words[3].raw[i], k.low, k.high);
  }
}

}  // namespace

void run(const Random& k) {
  with_number_type(k.y, [&](auto zero) {
    using S = decltype(zero);
    const Index n = k.y.shape[0];
    parallel_each(ceil_div(n, 2 * kDraws), 16 * kDraws, [&](Index block) {
      const Index first = block * kDraws;
      Words words[4];
      philox<Words>(k.stream, lane_numbers<uint32_t>() + uint32_t(first), uint32_t(first >> 32), 0u, words);
      Wide<S> values[2 * kDraws];
      draw(values, words, k);
      along<Wide<S>>(least(2 * kDraws, n - 2 * first), [&](auto at) { at.set(k.y.at<S>(2 * first), at(values)); });
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
