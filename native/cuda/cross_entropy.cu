// Cross-entropy with label smoothing, and its gradient, a team to a row. Bound by memory.
// The formulas are in cpu/kernels/cross_entropy.cpp.
#include "cuda/common.cuh"

namespace heed::cuda {
namespace {

__global__ void cross_entropy_kernel(HEED_PARAMETER CrossEntropy k, FaultRecord* faults) {
  const Index n = k.logits.shape[1];
  const float smoothing = float(k.smoothing);
  for (const Index r : Team::rows(k.logits.shape[0])) {
    const Row x(k.logits, r), dx(k.dlogits, r);
    const Index target = *k.targets.at<int32_t>(r);
    const bool counts = target != k.ignored && target >= 0 && target < n;
    if (!counts && target != k.ignored && Team::leads()) faults->raise(Fault::Kind::Target, target, n);
    float loss = 0, shift = 0, sum = 0;
    if (counts) {
      shift = Team::softmax_shift(x, n);
      // A term with no weight is left out, because its logits may be −∞. All are read before dx overwrites any.
      const float chosen = smoothing == 1 ? 0 : x[target] - shift;
      const float mean = smoothing == 0 ? 0 : Team::sum(n, [&](Index i) { return x[i] - shift; }) / n;
      sum = Team::sum(n, [&](Index i) { return expf(x[i] - shift); });
      loss = sum == 0 ? INFINITY : logf(sum) - (1 - smoothing) * chosen - smoothing * mean;
    }
    if (k.losses && Team::leads()) Row(k.losses, r).set(0, loss);
    const float weight = k.dlosses ? Row(k.dlosses, r)[0] : 1, inverse = 1 / sum, uniform = smoothing / n;
    for (const Index i : Team::columns(k.dlogits ? n : 0)) {
      dx.set(i, sum == 0 ? 0 : weight * (expf(x[i] - shift) * inverse - uniform - (i == target ? 1 - smoothing : 0)));
    }
  }
}

}  // namespace

void run(const Gpu& gpu, const CrossEntropy& k) {
  Team::launch(gpu, cross_entropy_kernel, k.logits.shape[0], k.logits.shape[1], k, gpu.faults);
}

}  // namespace heed::cuda
