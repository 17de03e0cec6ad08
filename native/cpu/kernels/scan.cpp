// Running sums along the middle axis of x[outer, n, inner], kept in double. Bound by the latency of an addition if
// inner is 1, and otherwise by memory.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kStrip = 512;  // columns at a time: their sums fit L1

template <class S>
HEED_INLINE S stored(double sum) {
  if constexpr (std::is_same_v<S, int32_t>) return checked_int32(sum);
  return convert<S>(sum);
}

template <class S>
void scan(const Scan& k, Index outer, Index column, Index width) {
  const Index n = k.x.shape[1], first = k.reverse ? n - 1 : 0, direction = k.reverse ? -1 : 1;
  const Index x_step = direction * k.x.strides[1], y_step = direction * k.y.strides[1];
  const S* const x = k.x.at<S>(outer, first, column);
  S* const y = k.y.at<S>(outer, first, column);
  if (width == 1) {
    double sum = 0;
    for (Index r = 0; r < n; ++r) y[r * y_step] = stored<S>(sum += convert<double>(x[r * x_step]));
    return;
  }
  double sums[kStrip];
  clear(sums, width);
  for (Index r = 0; r < n; ++r) {
    for (Index i = 0; i < width; ++i) y[r * y_step + i] = stored<S>(sums[i] += convert<double>(x[r * x_step + i]));
  }
}

}  // namespace

void run(const Scan& k) {
  if (k.x.count() == 0) return;
  const Index inner = k.x.shape[2], strips = ceil_div(inner, kStrip);
  with_number_type(k.x, [&](auto zero) {
    parallel_each(k.x.shape[0] * strips, 2 * k.x.shape[1] * least(inner, kStrip), [&](Index task) {
      const Index outer = strips == 1 ? task : task / strips, column = (task - outer * strips) * kStrip;
      scan<decltype(zero)>(k, outer, column, least(kStrip, inner - column));
    });
  });
}

}  // namespace heed::cpu::HEED_ISA
