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

// The task of each outer element and strip of columns, from `begin` to `end`.
template <class S>
void scan(const Scan& k, Index strips, Index begin, Index end) {
  const Index n = k.x.shape[1], inner = k.x.shape[2], first = k.reverse ? n - 1 : 0, direction = k.reverse ? -1 : 1;
  const Index x_step = direction * k.x.strides[1], y_step = direction * k.y.strides[1];
  const Index x_outer = k.x.strides[0], y_outer = k.y.strides[0];
  const S* const xs = k.x.at<S>(0, first);
  S* const ys = k.y.at<S>(0, first);
  for (Index o = begin; inner == 1 && o < end; ++o) {
    double sum = 0;
    for (Index r = 0; r < n; ++r)
      ys[o * y_outer + r * y_step] = stored<S>(sum += convert<double>(xs[o * x_outer + r * x_step]));
  }
  for (Index task = begin; inner > 1 && task < end; ++task) {
    const Index o = task / strips, column = task % strips * kStrip, width = least(kStrip, inner - column);
    const S* const x = xs + o * x_outer + column;
    S* const y = ys + o * y_outer + column;
    double sums[kStrip];
    clear(sums, width);
    for (Index r = 0; r < n; ++r) {
      for (Index i = 0; i < width; ++i) y[r * y_step + i] = stored<S>(sums[i] += convert<double>(x[r * x_step + i]));
    }
  }
}

}  // namespace

void run(const Scan& k) {
  if (k.x.count() == 0) return;
  const Index inner = k.x.shape[2], strips = ceil_div(inner, kStrip);
  with_number_type(k.x, [&](auto zero) {
    parallel_ranges(k.x.shape[0] * strips, 2 * k.x.shape[1] * least(inner, kStrip),
                    [&](Index begin, Index end) { scan<decltype(zero)>(k, strips, begin, end); });
  });
}

}  // namespace heed::cpu::HEED_ISA
