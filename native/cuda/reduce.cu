// Sums, maxima and minima over the middle axis of x[outer, n, inner]. Bound by memory.
//
// Several threads share an output and meet in a tree in shared memory. A long axis is cut into parts, whose results a
// second pass reduces, so the GPU is full, no thread sums many terms in a row, and the order is always the same.
#include "cuda/pack.cuh"
#include "cuda/scalar.cuh"

namespace heed::cuda {
namespace {

constexpr int kThreads = 256, kTermsEach = 64;

template <class T>
HEED_DEVICE T combine(Reduce::Kind kind, T a, T b) {
  return kind == Reduce::Kind::Sum   ? apply<Function::add>(a, b, a)
         : kind == Reduce::Kind::Max ? apply<Function::maximum>(a, b, a)
                                     : apply<Function::minimum>(a, b, a);
}

// y[o, part, i] from one part of x[o, ·, i], by `sharers` threads: neighbours if the terms are, so that reads coalesce.
template <class T>
__global__ void reduce_kernel(Reduce::Kind kind, HEED_PARAMETER View y, HEED_PARAMETER View x, int sharers, T neutral,
                              FaultRecord* faults) {
  T* const totals = reinterpret_cast<T*>(shared_memory());
  const Index n = x.shape[1], parts = y.shape[1], inner = x.shape[2], outputs = y.count(), span = ceil_div(n, parts);
  const int at_once = kThreads / sharers, gap = inner == 1 ? 1 : at_once;
  const int share = threadIdx.x / gap % sharers, which = inner == 1 ? threadIdx.x / sharers : threadIdx.x % at_once;
  for (const Index block : each_block(ceil_div(outputs, at_once))) {
    const Index output = block * at_once + which, i = output % inner, part = output / inner % parts;
    const Index first = output / inner / parts * x.strides[0] + i,
                end = output < outputs ? least(n, (part + 1) * span) : 0;
    T total = neutral;
    for (Index r = part * span + share; r < end; r += sharers) {
      total = combine(kind, total, get_any<T>(x, first + r * x.strides[1]));
    }
    for (int half = sharers / 2; half > 0; half /= 2) {
      if (share >= half && share < 2 * half) totals[threadIdx.x] = total;
      __syncthreads();
      if (share < half) total = combine(kind, total, totals[threadIdx.x + half * gap]);
    }
    if (share == 0 && output < outputs) put_any(y, y.offset_of(output, 3), total, faults);
    __syncthreads();
  }
}

// A block of the kernel below: 128 bytes of each bfloat16 row across, and so many rows down, a few at a time.
constexpr int kAcross = 8, kDown = kThreads / kAcross, kStrip = kAcross * kPack, kInFlight = 4;

// The same for sums down columns of whole packs, as a bias's gradient is.
template <class T>
__global__ void __launch_bounds__(kThreads, 4) column_sum_kernel(HEED_PARAMETER View y, HEED_PARAMETER View x) {
  float* const totals = reinterpret_cast<float*>(shared_memory());  // [kDown, kPack, kAcross]
  const Index n = x.shape[1], parts = y.shape[1], strips = ceil_div(x.shape[2], kStrip), span = ceil_div(n, parts);
  for (const Index block : each_block(y.shape[0] * parts * strips)) {
    const Index left = block % strips * kStrip, part = block / strips % parts, o = block / strips / parts;
    const Index column = left + threadIdx.x * kPack, end = column < x.shape[2] ? least(n, (part + 1) * span) : 0;
    Pack<kPack> total = 0;
#pragma unroll 1
    for (Index r = part * span + threadIdx.y; r < end; r += kInFlight * kDown) {
      Fetched<kPack> terms[kInFlight];
#pragma unroll
      for (int t = 0; t < kInFlight; ++t) {
        terms[t] = At<kPack>{(r + t * kDown) * x.strides[1] + column}.fetch(Row(x, o, T{}), r + t * kDown < end);
      }
#pragma unroll
      for (const auto& term : terms) total = total + term.unpacked();
    }
#pragma unroll
    for (int e = 0; e < kPack; ++e) totals[threadIdx.y * kStrip + e * kAcross + threadIdx.x] = total[e];
    __syncthreads();
    if (threadIdx.y < kPack && column < x.shape[2]) {
      float sum = 0;
      for (int t = 0; t < kDown; ++t) sum += totals[t * kStrip + threadIdx.y * kAcross + threadIdx.x];
      put(y, o * y.strides[0] + part * y.strides[1] + column + threadIdx.y, sum);
    }
    __syncthreads();
  }
}

// Float32 columns too short to share, as the parts of a split product are, take a thread to each pack of y[o, I].
__global__ void short_sum_kernel(HEED_PARAMETER View y, HEED_PARAMETER View x, Index packs) {
  const Index across = x.shape[2] / kPack;
  for (const Index pack : each_thread(packs)) {
    const Index o = pack / across;
    const At<kPack> at{(pack - o * across) * kPack};
    Pack<kPack> total = 0;
#pragma unroll 8
    for (int r = 0; r < int(x.shape[1]); ++r) total = total + at(Row(x, o, 0.f).from(r * x.strides[1]));
    at.set(Row(y, o), total);
  }
}

void sum_columns(const Gpu& gpu, const View& y, const View& x) {
  const auto kernel = x.dtype == DType::Float32 ? column_sum_kernel<float> : column_sum_kernel<BFloat16>;
  const Index blocks = y.count(2) * ceil_div(x.shape[2], kStrip);
  gpu.launch(kernel, blocks, dim3(kAcross, kDown), kDown * kStrip * sizeof(float), y, x);
}

void reduce_parts(const Gpu& gpu, Reduce::Kind kind, const View& y, const View& x, int sharers) {
  const Index blocks = ceil_div(y.count(), kThreads / sharers);
  const double neutral = kind == Reduce::Kind::Sum ? 0 : kind == Reduce::Kind::Max ? -INFINITY : INFINITY;
  if (x.dtype == DType::Int32) {
    gpu.launch(reduce_kernel<Index>, blocks, kThreads, 8 * kThreads, kind, y, x, sharers,
               Index(convert<int32_t>(neutral)), gpu.faults);
  } else {
    gpu.launch(reduce_kernel<float>, blocks, kThreads, 4 * kThreads, kind, y, x, sharers, float(neutral), gpu.faults);
  }
}

}  // namespace

void run(const Gpu& gpu, const Reduce& k) {
  const Index outer = k.x.shape[0], n = k.x.shape[1], inner = k.x.shape[2];
  if (k.y.count() == 0) return;
  if (k.kind == Reduce::Kind::Sum && n < kDown && k.x.dtype == DType::Float32 && in_packs(k.y, k.x)) {
    return gpu.launch_each(short_sum_kernel, k.y.count() / kPack, k.y, k.x, k.y.count() / kPack);
  }
  // Up to a warp of neighbouring outputs sits in a block, and the rest of its threads share their terms.
  int sharers = 1;
  while (2 * sharers * least(inner, 32) <= kThreads && 4 * sharers < n) sharers *= 2;
  Index parts = ceil_div(n, sharers * kTermsEach);
  const bool packed = k.kind == Reduce::Kind::Sum && n >= kDown && in_packs(k.x);
  if (packed) {
    // As many parts as fill the GPU, if each is still worth a second pass.
    const Index filling = 4 * gpu.processors / (outer * ceil_div(inner, kStrip));
    const Index worthwhile = n > 8 * kInFlight * kDown ? n / (kInFlight * kDown) : 1;
    parts = most(least(filling, worthwhile), ceil_div(n, kDown * 4 * kTermsEach));
  }
  const auto into = [&](const View& y) {
    packed ? sum_columns(gpu, y, k.x) : reduce_parts(gpu, k.kind, y, k.x, sharers);
  };
  if (parts <= 1) return into(with_unit_axis(k.y, 1));
  const Temporary partial(gpu, k.x.dtype == DType::Int32 ? DType::Int32 : DType::Float32, {outer, parts, inner});
  into(partial);
  run(gpu, Reduce{k.kind, k.y, partial});
}

}  // namespace heed::cuda
