// y = dropout(x) + residual, with the mask regenerated as core/philox.h lays it out. Bound by Philox's multiplications.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kGroup = DropoutMask::kGroup;
constexpr Index kGroupsAtOnce = kLanes<uint32_t> / 4;
constexpr Index kRun = 512;

// The random bits of kGroupsAtOnce groups. Each four lanes give one's place in its row, and that row.
HEED_INLINE void draw(uint16_t* bits, Stream stream, Words places, Words rows, uint32_t high_row) {
  Words words[4];
  philox<Words>(stream, places, rows, high_row, words);
  for (int group = 0; group < kGroupsAtOnce; ++group) {
    for (int w = 0; w < 4; ++w)
      std::memcpy(bits + group * kGroup + 8 * w, reinterpret_cast<char*>(&words[w]) + 16 * group, 16);
  }
}

template <class S, class T = Wide<S>>
HEED_INLINE void drop(S* y, const S* x, const S* residual, const uint16_t* bits, int32_t threshold, T scale, Index n) {
  along<T>(n, [=](auto at) HEED_INLINE_LAMBDA {
    alignas(64) Bits<T> wide[kLanes<T>];
    for (int lane = 0; lane < kLanes<T>; ++lane) wide[lane] = bits[at.index + lane];
    const Vec<T> kept = at(x) * select(load(wide) < threshold, Vec<T>(T(0)), scale);
    at.set(y, residual ? kept + at(residual) : kept);
  });
}

// For rows of one group, several of which share a vector of draws.
template <class S>
void drop_narrow(const Dropout& k) {
  const Index rows = k.x.shape[0];
  const int32_t threshold = k.mask.threshold();
  const Wide<S> scale = Wide<S>(k.mask.scale());
  parallel_each(ceil_div(rows, kGroupsAtOnce), 4 * kGroup * kGroupsAtOnce, [&](Index task) {
    alignas(64) uint16_t bits[kGroupsAtOnce * kGroup];
    const Index first = task * kGroupsAtOnce;
    const Words::Raw lanes = lane_numbers<uint32_t>().raw;
    draw(bits, k.mask.stream, lanes % 4, lanes / 4 + uint32_t(first), uint32_t(first >> 32));
    for (Index r = first; r < least(first + kGroupsAtOnce, rows); ++r) {
      drop(k.y.at<S>(r), k.x.at<S>(r), k.residual.at<S>(r), bits + (r - first) * kGroup, threshold, scale,
           k.x.shape[1]);
    }
  });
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
    const Index n = least(kRun, count - done);
    for (Index column = 0; column < n; column += kGroupsAtOnce * kGroup) {
      const Words places = lane_numbers<uint32_t>() + uint32_t((first + done + column) / kGroup * 4);
      draw(bits + column, mask.stream, places, uint32_t(row), uint32_t(row >> 32));
    }
    drop(y + done, x + done, residual ? residual + done : nullptr, bits, threshold, scale, n);
  }
}

template void dropout_row(float*, const float*, const float*, const DropoutMask&, Index, Index, Index);
template void dropout_row(double*, const double*, const double*, const DropoutMask&, Index, Index, Index);
template void dropout_row(BFloat16*, const BFloat16*, const BFloat16*, const DropoutMask&, Index, Index, Index);

void run(const Dropout& k) {
  const Index n = k.x.shape[1], runs = ceil_div(n, kRun);
  with_stored_type(k.x, [&](auto zero) {
    using S = decltype(zero);
    if (n <= kGroup) return drop_narrow<S>(k);
    parallel_each(k.x.shape[0] * runs, 4 * least(n, kRun), [&](Index task) {
      const Index row = task / runs, first = task % runs * kRun;
      dropout_row(k.y.at<S>(row, first), k.x.at<S>(row, first), k.residual.at<S>(row, first), k.mask, row, first,
                  least(kRun, n - first));
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
