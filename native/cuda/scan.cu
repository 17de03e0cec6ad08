// Running sums along the middle axis of x[outer, n, inner], a thread to a short stretch of one column. The stretches'
// totals are first scanned in the same way, which tells each where to start. Bound by memory.
#include "cuda/common.cuh"

namespace heed::cuda {
namespace {

constexpr Index kStretch = 32;

// `totals`[outer, stretches, inner] receives each stretch's sum if `totalling`, and otherwise holds their running sums.
template <class T>
__global__ void scan_kernel(HEED_PARAMETER Scan k, T* totals, bool totalling, Index count, FaultRecord* faults) {
  constexpr bool kWhole = std::is_integral_v<T>;
  const Index n = k.x.shape[1], inner = k.x.shape[2], stretches = ceil_div(n, kStretch);
  const auto checked = [&](auto sum) { return kWhole ? T(faults->checked_int32(Index(sum))) : T(sum); };
  for (const Index at : each_thread(count)) {
    const Index i = at % inner, stretch = at / inner % stretches, o = at / inner / stretches;
    std::conditional_t<kWhole, Index, float> sum = totalling || stretch == 0 ? 0 : totals[at - inner];
    for (Index step = stretch * kStretch; step < least(n, (stretch + 1) * kStretch); ++step) {
      const Index r = k.reverse ? n - 1 - step : step;
      sum += get_any<T>(k.x, o * k.x.strides[0] + r * k.x.strides[1] + i);
      if (!totalling) put_any(k.y, o * k.y.strides[0] + r * k.y.strides[1] + i, checked(sum));
    }
    if (totalling) totals[at] = checked(sum);
  }
}

template <class T>
void scan(const Gpu& gpu, const Scan& k) {
  const Temporary totals(gpu, dtype_of<T>(), {k.x.shape[0], ceil_div(k.x.shape[1], kStretch), k.x.shape[2]});
  if (totals.shape[1] > 1) {
    gpu.launch_each(scan_kernel<T>, totals.count(), k, totals.at<T>(), true, totals.count(), gpu.faults);
    scan<T>(gpu, Scan{totals, totals, false});
  }
  gpu.launch_each(scan_kernel<T>, totals.count(), k, totals.at<T>(), false, totals.count(), gpu.faults);
}

}  // namespace

void run(const Gpu& gpu, const Scan& k) { k.x.dtype == DType::Int32 ? scan<int32_t>(gpu, k) : scan<float>(gpu, k); }

}  // namespace heed::cuda
