// Dropout, residual and layer normalisation in one kernel each way, for aligned rows of up to 8,192 elements. A team
// keeps its row in registers, so everything is read once and written once. Bound by memory.
//
// The gradients of weight and bias are sums down columns. A thread has the same columns in every row, so it keeps
// those sums in registers too, and a small last kernel adds up the blocks' in a fixed order.
#include "cuda/dropout.cuh"
#include "cuda/layer_norm.cuh"

namespace heed::cuda {
namespace {

using Values = Pack<kPack>;

// Calls f(p, at, live) for each of this thread's packs. Those past the end of the row are not live.
template <int Packs, class F>
HEED_DEVICE void each_pack(int n, F f) {
#pragma unroll
  for (int p = 0; p < Packs; ++p) {
    const int i = (p * blockDim.x + threadIdx.x) * kPack;
    f(p, At<kPack>{i}, i < n);
  }
}

template <class T, int Packs>
__global__ void __launch_bounds__(Team::kMostThreads, 2)
    packed_norm_kernel(HEED_PARAMETER LayerNorm k, Dropper given, float epsilon, float share) {
  const Dropper dropper = given.resolved();
  const int n = int(k.x.shape[1]);
  for (const Index r : Team::rows(k.x.shape[0])) {
    Fetched<kPack> inputs[Packs], residuals[Packs];
    each_pack<Packs>(n, [&](int p, auto at, bool live) {
      inputs[p] = at.fetch(Row(k.x, r, T{}), live), residuals[p] = at.fetch(Row(k.residual, r, T{}), live && k.sum);
    });
    Values x[Packs];
    each_pack<Packs>(n, [&](int p, auto at, bool live) {
      x[p] = (k.sum && dropper ? dropper.factors(r, at) : 1) * inputs[p].unpacked();
      if (!k.sum) return;
      const Row sum(k.sum, r, T{});
      x[p] = as_stored(sum, x[p] + residuals[p].unpacked());  // backward will see no more than that
      if (live) at.set(sum, x[p]);
    });

    const float origin = k.centred ? Team::from_leader(x[0][0]) : 0;
    float total = 0, squares = 0;
    each_pack<Packs>(n, [&](int p, auto, bool live) { x[p] = x[p] - origin, total += live ? x[p].sum() : 0; });
    const float mean = k.centred ? Team::all(total, Plus{}) * share : 0;
    each_pack<Packs>(n, [&](int p, auto, bool live) { x[p] = x[p] - mean, squares += live ? (x[p] * x[p]).sum() : 0; });
    const float inverse = rsqrtf(Team::all(squares, Plus{}) * share + epsilon);

    each_pack<Packs>(n, [&](int p, auto at, bool live) {
      if (!live) return;
      const auto weight = at.fetch(Row(k.weight, 0), bool(k.weight)), bias = at.fetch(Row(k.bias, 0), bool(k.bias));
      at.set(Row(k.y, r, T{}), x[p] * inverse * (k.weight ? weight.unpacked() : 1) + bias.unpacked());
    });
    if (Team::leads()) *k.statistics.at<float>(r, 0) = mean, *k.statistics.at<float>(r, 1) = inverse;
  }
}

// parts[block, 2, n] receives each block's sums for weight and bias.
template <class T, int Packs>
__global__ void __launch_bounds__(Team::kMostThreads, 1)
    packed_norm_backward_kernel(HEED_PARAMETER LayerNormBackward k, Dropper given, float share, float* parts) {
  const Dropper dropper = given.resolved();
  const int n = int(k.x.shape[1]);
  Values dweight[Packs], dbias[Packs];
  each_pack<Packs>(n, [&](int p, auto, bool) { dweight[p] = dbias[p] = 0; });
  for (const Index r : Team::rows(k.x.shape[0])) {
    const Row x(k.x, r, T{}), dx(k.dx, r, T{});
    const float origin = k.centred ? x[0] : 0, mean = *k.statistics.at<float>(r, 0),
                inverse = *k.statistics.at<float>(r, 1);
    Fetched<kPack> inputs[Packs], incoming[Packs];
    each_pack<Packs>(n, [&](int p, auto at, bool live) {
      inputs[p] = at.fetch(x, live), incoming[p] = at.fetch(Row(k.dy, r, T{}), live);
    });
    // The sums leave registers for too few threads to hide the way to memory, so the next row is asked for now.
    if (const At<kPack> ahead{threadIdx.x * Packs * kPack}; ahead.i < n) {
      const Index next = least(r + gridDim.x * blockDim.y, k.x.shape[0] - 1);
      ahead.prefetch(Row(k.x, next, T{})), ahead.prefetch(Row(k.dy, next, T{}));
      if (k.accumulate) ahead.prefetch(dx);
    }

    Values unit[Packs], g[Packs];
    float total = 0, dot = 0;
    each_pack<Packs>(n, [&](int p, auto at, bool live) {
      if (!live) return;
      const Values dy = incoming[p].unpacked();
      unit[p] = (inputs[p].unpacked() - origin - mean) * inverse;
      g[p] = k.weight ? dy * at(Row(k.weight, 0)) : dy;
      dweight[p] = dweight[p] + dy * unit[p], dbias[p] = dbias[p] + dy;
      total += g[p].sum(), dot += (g[p] * unit[p]).sum();
    });
    const float mean_g = k.centred ? Team::all(total, Plus{}) * share : 0;
    const float mean_dot = Team::all(dot, Plus{}) * share;

    each_pack<Packs>(n, [&](int p, auto at, bool live) {
      const Values kept = k.dropped && dropper ? dropper.factors(r, at) : 1;
      if (!live) return;
      const Values slope = (g[p] - mean_g - unit[p] * mean_dot) * inverse;
      at.set(dx, k.accumulate ? slope + at(dx) : slope);
      if (k.dropped) at.set(Row(k.dropped, r, T{}), slope * kept);
    });
  }

  if (!parts) return;
  float* const sums = reinterpret_cast<float*>(shared_memory() + Team::kSharedBytes);  // [teams, 2, n]
  each_pack<Packs>(n, [&](int p, auto at, bool live) {
    float* const own = sums + threadIdx.y * 2 * n + at.i;
#pragma unroll
    for (int e = 0; e < kPack && live; ++e) own[e] = dweight[p][e], own[n + e] = dbias[p][e];
  });
  __syncthreads();
  for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < 2 * n; i += blockDim.x * blockDim.y) {
    float sum = 0;
    for (unsigned team = 0; team < blockDim.y; ++team) sum += sums[team * 2 * n + i];
    parts[Index(blockIdx.x) * 2 * n + i] = sum;
  }
}

// A team to each pack of the two gradients.
__global__ void sum_parts_kernel(HEED_PARAMETER View dweight, HEED_PARAMETER View dbias, HEED_PARAMETER View parts) {
  const Index n = parts.shape[1] / 2;
  for (const Index pack : Team::rows(2 * n / kPack)) {
    const At<kPack> at{pack * kPack};
    Values total = 0;
#pragma unroll 4
    for (const Index part : Team::columns(parts.shape[0])) total = total + at(Row(parts, part, 0.f));
    total = total.of([&](int e) { return across_lanes(total[e], Plus{}); });
    const Row to(at.i < n ? dweight : dbias, 0);
    if (to && Team::leads()) At<kPack>{at.i % n}.set(to, total);
  }
}

// kernel_for(T{}, Packs) for these rows, or null if there is none.
template <class F>
auto choose(std::initializer_list<View> rows, const View& statistics, F kernel_for) {
  constexpr std::integral_constant<int, 1> kOne;
  constexpr std::integral_constant<int, 2> kTwo;
  const View& first = *rows.begin();
  const Index packs = first.shape[1] / kPack;
  bool fits = packs <= 2 * Team::kMostThreads && statistics.dtype == DType::Float32;
  for (const View& view : rows) fits &= !view || (view.dtype == first.dtype && in_packs(view));
  const auto of_type = [&](auto type) { return packs <= 32 ? kernel_for(type, kOne) : kernel_for(type, kTwo); };
  return !fits ? nullptr : first.dtype == DType::Float32 ? of_type(0.f) : of_type(BFloat16{});
}

}  // namespace

bool try_packed_layer_norm(const Gpu& gpu, const LayerNorm& k) {
  const Index n = k.x.shape[1];
  const auto kernel = choose({k.y, k.x, k.sum, k.residual}, k.statistics,
                             [](auto type, auto packs) { return packed_norm_kernel<decltype(type), packs>; });
  if (!kernel || !in_packs(k.weight, k.bias)) return false;
  const dim3 block = Team::block(n, 2 * kPack);
  gpu.launch(kernel, ceil_div(k.x.shape[0], block.y), block, Team::kSharedBytes, k, Dropper(k.mask), float(k.epsilon),
             1.f / n);
  return true;
}

bool try_packed_layer_norm(const Gpu& gpu, const LayerNormBackward& k) {
  const Index n = k.x.shape[1];
  const auto kernel = choose({k.dx, k.dy, k.x, k.dropped}, k.statistics,
                             [](auto type, auto packs) { return packed_norm_backward_kernel<decltype(type), packs>; });
  if (!kernel || !in_packs(k.dweight, k.dbias, k.weight)) return false;
  const dim3 block = Team::block(n, 2 * kPack);
  // As many blocks as run at once.
  const Index blocks =
      least(ceil_div(k.x.shape[0], block.y), gpu.processors * Team::kMostThreads / (block.x * block.y));
  const Temporary parts(gpu, DType::Float32, {blocks, 2 * n});
  const bool summed = k.dweight || k.dbias;
  gpu.launch(kernel, blocks, block, int(Team::kSharedBytes + block.y * 2 * n * sizeof(float)), k, Dropper(k.mask),
             1.f / n, summed ? parts.at<float>() : nullptr);
  if (summed) Team::launch(gpu, sum_parts_kernel, 2 * n / kPack, 32, k.dweight, k.dbias, View(parts));
  return true;
}

}  // namespace heed::cuda
