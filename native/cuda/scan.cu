// Running sums along the middle axis of x[outer, n, inner], a thread to a short stretch of one column. The stretches'
// totals are first scanned in the same way, which tells each where to start. Bound by memory.
#include "cuda/common.cuh"

namespace heed::cuda {
namespace {

constexpr Index kStretch = 32;

// totals[outer, stretches, inner] receives each stretch's sum if `totalling`, and otherwise holds their running sums.
template <class T>
__global__ void scan_kernel(HEED_PARAMETER Scan k, HEED_PARAMETER View totals, bool totalling, FaultRecord* faults) {
  const Index n = k.x.shape[1], inner = k.x.shape[2], stretches = totals.shape[1];
  for (const Index at : each_thread(totals.shape[0] * stretches * inner)) {
    const Index i = at % inner, stretch = at / inner % stretches, o = at / inner / stretches;
    T sum = totalling || stretch == 0 ? 0 : get_any<T>(totals, at - inner);
    for (Index step = stretch * kStretch; step < least(n, (stretch + 1) * kStretch); ++step) {
      const Index r = k.reverse ? n - 1 - step : step;
      sum += get_any<T>(k.x, o * k.x.strides[0] + r * k.x.strides[1] + i);
      if (!totalling) put_any(k.y, o * k.y.strides[0] + r * k.y.strides[1] + i, sum, faults);
    }
    if (totalling) put_any(totals, at, sum, faults);
  }
}

}  // namespace

void run(const Gpu& gpu, const Scan& k) {
  const bool whole = k.x.dtype == DType::Int32;
  const auto kernel = whole ? scan_kernel<Index> : scan_kernel<float>;
  const Index stretches = ceil_div(k.x.shape[1], kStretch);
  const Temporary totals(gpu, whole ? DType::Int32 : DType::Float32, {k.x.shape[0], stretches, k.x.shape[2]});
  if (stretches > 1) {
    gpu.launch_each(kernel, totals.count(), k, View(totals), true, gpu.faults);
    run(gpu, Scan{totals, totals, false});
  }
  gpu.launch_each(kernel, totals.count(), k, View(totals), false, gpu.faults);
}

}  // namespace heed::cuda
