// Dropout and random numbers, a thread to each draw from Philox. They give the same values as on the CPU.
#include "cuda/dropout.cuh"

namespace heed::cuda {
namespace {

// `draws` is a whole number of warps, so it may run past the last row.
template <class T>
__global__ void packed_dropout_kernel(HEED_PARAMETER Dropout k, Dropper given, Index draws_a_row, Index draws) {
  const Dropper dropper = given.resolved();
  for (const Index draw : each_thread(draws)) {
    const Index r = draw / draws_a_row;
    const At<kPack> at{(draw - r * draws_a_row) * kPack};
    const bool live = r < k.x.shape[0] && at.i < k.x.shape[1];
    const auto x = at.fetch(Row(k.x, r, T{}), live), residual = at.fetch(Row(k.residual, r, T{}), live && k.residual);
    const Pack<kPack> kept = dropper.factors(r, at) * x.unpacked();
    if (live) at.set(Row(k.y, r, T{}), k.residual ? kept + residual.unpacked() : kept);
  }
}

__global__ void dropout_kernel(HEED_PARAMETER Dropout k, Dropper given, Index draws_a_row, Index draws) {
  const Dropper dropper = given.resolved();
  for (const Index draw : each_thread(draws)) {
    const Index r = draw / draws_a_row, in_row = draw % draws_a_row;
    const Row x(k.x, r), y(k.y, r), residual(k.residual, r);
    const uint32_t bits = dropper.kept(r, in_row);
#pragma unroll
    for (int part = 0; part < 8; ++part) {
      const int place = part / 2 * 8 + int(in_row % 4) * 2 + part % 2;
      const Index i = in_row / 4 * DropoutMask::kGroup + place;
      if (i >= k.x.shape[1]) break;
      const float kept = x[i] * (bits >> place & 1 ? dropper.scale : 0);
      y.set(i, residual ? kept + residual[i] : kept);
    }
  }
}

__global__ void random_kernel(HEED_PARAMETER Random k) {
  for (const Index draw : each_thread(ceil_div(k.y.shape[0], 2))) {
    uint32_t words[4];
    philox<uint32_t>(k.stream, uint32_t(draw), uint32_t(draw >> 32), 0, words);
    float pair[2];
    random_pair(words[0], words[1], k.normal, pair);
#pragma unroll
    for (int e = 0; e < 2; ++e) {
      if (2 * draw + e >= k.y.shape[0]) continue;
      if (k.y.dtype != DType::Int32)
        put(k.y, 2 * draw + e, pair[e]);
      else
        k.y.at<int32_t>()[2 * draw + e] = random_whole(words[2 * e], words[2 * e + 1], k.low, k.high);
    }
  }
}

}  // namespace

void run(const Gpu& gpu, const Dropout& k) {
  const Index draws_a_row = 4 * ceil_div(k.x.shape[1], DropoutMask::kGroup), draws = k.x.shape[0] * draws_a_row;
  if (!in_packs(k.y, k.x, k.residual))
    return gpu.launch_each(dropout_kernel, draws, k, Dropper(k.mask), draws_a_row, draws);
  const auto kernel_for = [](auto type) { return packed_dropout_kernel<decltype(type)>; };
  gpu.launch_each(with_common_type({k.y, k.x, k.residual}, kernel_for), draws, k, Dropper(k.mask), draws_a_row,
                  round_up(draws, 32));
}

void run(const Gpu& gpu, const Random& k) { gpu.launch_each(random_kernel, ceil_div(k.y.shape[0], 2), k); }

}  // namespace heed::cuda
