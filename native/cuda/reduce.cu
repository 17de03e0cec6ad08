// Sums, maxima and minima over the middle axis of x[outer, n, inner]. Bound by memory.
//
// Several threads share an output and meet in a tree in shared memory. A long axis is cut into parts, whose results a
// second pass reduces, so the GPU is full, no thread sums many terms in a row, and the order is always the same.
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
__global__ void reduce_kernel(Reduce::Kind kind, HEED_PARAMETER View y, HEED_PARAMETER View x, int sharers, T neutral) {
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
    if (share == 0 && output < outputs) put_any(y, y.offset_of(output, 3), total);
    __syncthreads();
  }
}

void reduce_parts(const Gpu& gpu, Reduce::Kind kind, const View& y, const View& x, int sharers) {
  const Index blocks = ceil_div(y.count(), kThreads / sharers);
  const double neutral = kind == Reduce::Kind::Sum ? 0 : kind == Reduce::Kind::Max ? -INFINITY : INFINITY;
  if (x.dtype == DType::Int32) {
    gpu.launch(reduce_kernel<int32_t>, blocks, kThreads, 4 * kThreads, kind, y, x, sharers, convert<int32_t>(neutral));
  } else {
    gpu.launch(reduce_kernel<float>, blocks, kThreads, 4 * kThreads, kind, y, x, sharers, float(neutral));
  }
}

}  // namespace

void run(const Gpu& gpu, const Reduce& k) {
  const Index outer = k.x.shape[0], n = k.x.shape[1], inner = k.x.shape[2];
  if (k.y.count() == 0) return;
  // Up to a warp of neighbouring outputs sits in a block, and the rest of its threads share their terms.
  int sharers = 1;
  while (2 * sharers * least(inner, 32) <= kThreads && 4 * sharers < n) sharers *= 2;
  const Index parts = ceil_div(n, sharers * kTermsEach);
  if (parts <= 1) return reduce_parts(gpu, k.kind, with_unit_axis(k.y, 1), k.x, sharers);
  const Temporary partial(gpu, k.x.dtype == DType::Int32 ? DType::Int32 : DType::Float32, {outer, parts, inner});
  reduce_parts(gpu, k.kind, partial, k.x, sharers);
  run(gpu, Reduce{k.kind, k.y, partial});
}

}  // namespace heed::cuda
