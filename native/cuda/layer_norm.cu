// Layer normalisation and its gradients for the rows that layer_norm_packed.cu leaves, a team to a row. The method is
// that of cpu/kernels/layer_norm.cpp, but dropout and the gradients of weight and bias take passes of their own.
#include "cuda/common.cuh"
#include "cuda/layer_norm.cuh"

namespace heed::cuda {
namespace {

constexpr Index kRowsEach = 32;

// Row r of x, normalised by the saved statistics.
struct Normalised {
  Row x;
  float origin, mean, inverse;

  HEED_DEVICE Normalised(const LayerNormBackward& k, Index r)
      : x(k.x, r),
        origin(k.centred ? x[0] : 0),
        mean(Row(k.statistics, r)[0]),
        inverse(Row(k.statistics, r)[k.statistics.strides[1]]) {}
  HEED_DEVICE float operator[](Index i) const { return (x[i] - origin - mean) * inverse; }
};

__global__ void layer_norm_kernel(HEED_PARAMETER LayerNorm k) {
  const Index n = k.x.shape[1];
  for (const Index r : Team::rows(k.x.shape[0])) {
    const Row x(k.x, r), y(k.y, r), statistics(k.statistics, r);
    const float origin = k.centred ? x[0] : 0;
    const float mean = k.centred ? Team::sum(n, [&](Index i) { return x[i] - origin; }) / n : 0;
    const auto centred = [&](Index i) { return x[i] - origin - mean; };
    const float variance = Team::sum(n, [&](Index i) { return centred(i) * centred(i); }) / n;
    const float inverse = 1 / sqrtf(variance + float(k.epsilon));
    for (const Index i : Team::columns(n)) {
      y.set(i, centred(i) * inverse * (k.weight ? get(k.weight, i) : 1) + (k.bias ? get(k.bias, i) : 0));
    }
    if (Team::leads()) statistics.set(0, mean), statistics.set(k.statistics.strides[1], inverse);
  }
}

__global__ void layer_norm_input_kernel(HEED_PARAMETER LayerNormBackward k) {
  const Index n = k.x.shape[1];
  for (const Index r : Team::rows(k.x.shape[0])) {
    const Normalised unit(k, r);
    const Row dx(k.dx, r), dy(k.dy, r);
    const auto g = [&](Index i) { return k.weight ? dy[i] * get(k.weight, i) : dy[i]; };
    const float mean_g = k.centred ? Team::sum(n, g) / n : 0;
    const float mean_dot = Team::sum(n, [&](Index i) { return g(i) * unit[i]; }) / n;
    for (const Index i : Team::columns(n)) {
      dx.set(i, (g(i) - mean_g - unit[i] * mean_dot) * unit.inverse + (k.accumulate ? dx[i] : 0));
    }
  }
}

// dweight[part, i] and dbias[part, i], each over kRowsEach rows.
__global__ void layer_norm_parameter_kernel(HEED_PARAMETER LayerNormBackward k, float* dweight, float* dbias,
                                            Index count) {
  const Index n = k.x.shape[1];
  for (const Index at : each_thread(count)) {
    const Index first = at / n * kRowsEach, i = at % n;
    float weight = 0, bias = 0;
    for (Index r = first; r < least(first + kRowsEach, k.x.shape[0]); ++r) {
      const float dy = Row(k.dy, r)[i];
      weight += dy * Normalised(k, r)[i];
      bias += dy;
    }
    dweight[at] = weight, dbias[at] = bias;
  }
}

}  // namespace

void run(const Gpu& gpu, const LayerNorm& k) {
  if (k.x.shape[1] == 0 || try_packed_layer_norm(gpu, k)) return;
  LayerNorm alone = k;
  if (k.sum) run(gpu, Dropout{k.sum, k.x, k.residual, k.mask}), alone.x = k.sum;
  Team::launch(gpu, layer_norm_kernel, k.x.shape[0], k.x.shape[1], alone);
}

void run(const Gpu& gpu, const LayerNormBackward& k) {
  const Index rows = k.x.shape[0], n = k.x.shape[1], parts = ceil_div(rows, kRowsEach);
  if (n == 0 || try_packed_layer_norm(gpu, k)) return;
  Team::launch(gpu, layer_norm_input_kernel, rows, n, k);
  if (k.dropped) run(gpu, Dropout{k.dropped, k.dx, {}, k.mask});
  if (!k.dweight && !k.dbias) return;
  const Temporary dweight(gpu, DType::Float32, {1, parts, n}), dbias(gpu, DType::Float32, {1, parts, n});
  gpu.launch_each(layer_norm_parameter_kernel, parts * n, k, dweight.at<float>(), dbias.at<float>(), parts * n);
  if (k.dweight) run(gpu, Reduce{Reduce::Kind::Sum, with_unit_axis(k.dweight, 0), dweight});
  if (k.dbias) run(gpu, Reduce{Reduce::Kind::Sum, with_unit_axis(k.dbias, 0), dbias});
}

}  // namespace heed::cuda
