// Dropout and random numbers, a thread to each draw from Philox. They give the same values as on the CPU.
#include "cuda/common.cuh"

namespace heed::cuda {
namespace {

__global__ void dropout_kernel(HEED_PARAMETER Dropout k, Index draws_a_row) {
  const int32_t threshold = k.mask.threshold();
  const float scale = float(k.mask.scale());
  for (const Index draw : each_thread(k.x.shape[0] * draws_a_row)) {
    const Index r = draw / draws_a_row, in_row = draw % draws_a_row;
    const Row x(k.x, r), y(k.y, r), residual(k.residual, r);
    uint32_t words[4];
    philox<uint32_t>(k.mask.stream, uint32_t(in_row), uint32_t(r), uint32_t(r >> 32), words);
#pragma unroll
    for (int part = 0; part < 8; ++part) {
      const Index i = in_row / 4 * DropoutMask::kGroup + part / 2 * 8 + in_row % 4 * 2 + part % 2;
      if (i >= k.x.shape[1]) break;
      const float kept = x[i] * (int32_t(words[part / 2] >> part % 2 * 16 & 0xffff) < threshold ? 0 : scale);
      y.set(i, k.residual ? kept + residual[i] : kept);
    }
  }
}

__global__ void random_kernel(HEED_PARAMETER Random k) {
  for (const Index draw : each_thread(ceil_div(k.y.shape[0], 2))) {
    uint32_t words[4];
    philox<uint32_t>(k.stream, uint32_t(draw), uint32_t(draw >> 32), 0, words);
    float pair[2];
    random_pair(words[0], words[1], k.normal, pair);
    put(k.y, 2 * draw, pair[0]);
    if (2 * draw + 1 < k.y.shape[0]) put(k.y, 2 * draw + 1, pair[1]);
  }
}

}  // namespace

void run(const Gpu& gpu, const Dropout& k) {
  const Index draws_a_row = 4 * ceil_div(k.x.shape[1], DropoutMask::kGroup);
  gpu.launch_each(dropout_kernel, k.x.shape[0] * draws_a_row, k, draws_a_row);
}

void run(const Gpu& gpu, const Random& k) { gpu.launch_each(random_kernel, ceil_div(k.y.shape[0], 2), k); }

}  // namespace heed::cuda
