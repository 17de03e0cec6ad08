// y = dropout(x) + residual, with the mask regenerated as core/philox.h lays it out. Bound by Philox's multiplications.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kGroup = DropoutMask::kGroup;
constexpr Index kGroupsAtOnce = kLanes<uint32_t> / 4;
constexpr Index kRun = 512;

// The random bits of columns [first, first + count) of a row, rounded up to a whole vector of draws.
void draw(uint16_t* bits, Stream stream, Index row, Index first, Index count) {
  for (Index column = 0; column < count; column += kGroupsAtOnce * kGroup) {
    Words words[4];
    const Words draws = lane_numbers<uint32_t>() + uint32_t((first + column) / kGroup * 4);
    philox<Words>(stream, draws, uint32_t(row), uint32_t(row >> 32), words);
    for (int group = 0; group < kGroupsAtOnce; ++group) {
      for (int w = 0; w < 4; ++w) {
        std::memcpy(bits + column + group * kGroup + 8 * w, reinterpret_cast<char*>(&words[w]) + 16 * group, 16);
      }
    }
  }
}

template <class T>
void dropout(const Dropout& k) {
  const Index n = k.x.shape[1], runs = ceil_div(n, kRun);
  const int32_t threshold = k.mask.threshold();
  const T scale = T(k.mask.scale());
  parallel_each(k.x.shape[0] * runs, 4 * least(n, kRun), [&](Index task) {
    const Index row = task / runs, first = task % runs * kRun, count = least(kRun, n - first);
    alignas(64) uint16_t bits[kRun];
    draw(bits, k.mask.stream, row, first, count);
    T* const y = k.y.at<T>(row, first);
    const T *x = k.x.at<T>(row, first), *residual = k.residual.at<T>(row, first);
    along<T>(count, [=, &bits](auto at) {
      alignas(64) Bits<T> wide[kLanes<T>];
      for (int lane = 0; lane < kLanes<T>; ++lane) wide[lane] = bits[at.index + lane];
      const Vec<T> kept = at(x) * select(load(wide) < threshold, Vec<T>(T(0)), scale);
      at.set(y, residual ? kept + at(residual) : kept);
    });
  });
}

}  // namespace

void run(const Dropout& k) {
  with_real_type(k.x, [&](auto zero) { dropout<decltype(zero)>(k); });
}

}  // namespace heed::cpu::HEED_ISA
