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

}  // namespace

template <class S>
void dropout_row(S* y, const S* x, const S* residual, const DropoutMask& mask, Index row, Index first, Index count) {
  using T = Wide<S>;
  if (!mask) return along<T>(count, [=](auto at) { at.set(y, residual ? at(x) + at(residual) : at(x)); });
  const int32_t threshold = mask.threshold();
  const T scale = T(mask.scale());
  for (Index done = 0; done < count; done += kRun) {
    alignas(64) uint16_t bits[kRun];
    draw(bits, mask.stream, row, first + done, least(kRun, count - done));
    along<T>(least(kRun, count - done), [=, &bits](auto at) {
      alignas(64) Bits<T> wide[kLanes<T>];
      for (int lane = 0; lane < kLanes<T>; ++lane) wide[lane] = bits[at.index + lane];
      at.index += done;
      const Vec<T> kept = at(x) * select(load(wide) < threshold, Vec<T>(T(0)), scale);
      at.set(y, residual ? kept + at(residual) : kept);
    });
  }
}

template void dropout_row(float*, const float*, const float*, const DropoutMask&, Index, Index, Index);
template void dropout_row(double*, const double*, const double*, const DropoutMask&, Index, Index, Index);
template void dropout_row(BFloat16*, const BFloat16*, const BFloat16*, const DropoutMask&, Index, Index, Index);

void run(const Dropout& k) {
  const Index n = k.x.shape[1], runs = ceil_div(n, kRun);
  with_stored_type(k.x, [&](auto zero) {
    using S = decltype(zero);
    parallel_each(k.x.shape[0] * runs, 4 * least(n, kRun), [&](Index task) {
      const Index row = task / runs, first = task % runs * kRun;
      dropout_row(k.y.at<S>(row, first), k.x.at<S>(row, first), k.residual.at<S>(row, first), k.mask, row, first,
                  least(kRun, n - first));
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
