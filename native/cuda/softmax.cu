// Softmax and log-softmax of rows, and their gradients. A team passes over its row three times, the last two from
// cache. Bound by memory. A row of nothing but −∞ has probabilities of zero, and no gradient.
#include "cuda/common.cuh"

namespace heed::cuda {
namespace {

__global__ void softmax_kernel(HEED_PARAMETER Softmax k) {
  const Index n = k.x.shape[1];
  for (const Index r : Team::rows(k.x.shape[0])) {
    const Row x(k.x, r), y(k.y, r);
    const float shift = Team::softmax_shift(x, n), sum = Team::sum(n, [&](Index i) { return expf(x[i] - shift); });
    const float inverse = sum == 0 ? 0 : 1 / sum, log_sum = sum == 0 ? 0 : logf(sum);
    for (const Index i : Team::columns(n)) y.set(i, k.log ? x[i] - shift - log_sum : expf(x[i] - shift) * inverse);
  }
}

__global__ void softmax_backward_kernel(HEED_PARAMETER SoftmaxBackward k) {
  const Index n = k.y.shape[1];
  for (const Index r : Team::rows(k.y.shape[0])) {
    const Row dx(k.dx, r), dy(k.dy, r), y(k.y, r);
    const float total = Team::sum(n, [&](Index i) { return k.log ? dy[i] : dy[i] * y[i]; });
    const bool dead = k.log && Team::sum(n, [&](Index i) { return float(y[i] != -INFINITY); }) == 0;
    for (const Index i : Team::columns(n))
      dx.set(i, dead ? 0 : k.log ? dy[i] - expf(y[i]) * total : y[i] * (dy[i] - total));
  }
}

}  // namespace

void run(const Gpu& gpu, const Softmax& k) { Team::launch(gpu, softmax_kernel, k.x.shape[0], k.x.shape[1], k); }

void run(const Gpu& gpu, const SoftmaxBackward& k) {
  Team::launch(gpu, softmax_backward_kernel, k.y.shape[0], k.y.shape[1], k);
}

}  // namespace heed::cuda
