// What the device side of every kernel works with: loops over the grid, elements of any type, and sums across threads.
#pragma once

#include <math.h>

#include "cuda/gpu.cuh"

// A kernel's argument that is read in place, in constant memory, even where its address is taken.
#define HEED_PARAMETER const __grid_constant__

namespace heed::cuda {

constexpr unsigned kWholeWarp = 0xffffffff;

// For `for (Index i : each_thread(n))`: first, first + step, … below last.
struct Strided {
  Index at, last, step;

  HEED_DEVICE Strided begin() const { return *this; }
  HEED_DEVICE Strided end() const { return *this; }
  HEED_DEVICE bool operator!=(const Strided&) const { return at < last; }
  HEED_DEVICE Index operator*() const { return at; }
  HEED_DEVICE void operator++() { at += step; }
};

HEED_DEVICE Strided each_block(Index n) { return {blockIdx.x, n, gridDim.x}; }
HEED_DEVICE Strided each_thread(Index n) {
  return {Index(blockIdx.x) * blockDim.x + threadIdx.x, n, Index(gridDim.x) * blockDim.x};
}

// The element `at` from a view's start. Its type is looked up as the kernel runs, which costs a kernel that is bound by
// memory next to nothing, and saves compiling it for every mix of types.
HEED_DEVICE float get(const View& view, Index at) {
  return view.dtype == DType::Float32 ? view.at<float>()[at] : convert<float>(view.at<BFloat16>()[at]);
}
HEED_DEVICE void put(const View& view, Index at, float x) {
  if (view.dtype == DType::Float32) {
    view.at<float>()[at] = x;
  } else {
    view.at<BFloat16>()[at] = {uint16_t(pack_bfloat16(x, 0))};
  }
}

// The same for views that may also be int32 or bool.
template <class T>
HEED_DEVICE T get_any(const View& view, Index at) {
  if (view.dtype == DType::Int32) return convert<T>(view.at<int32_t>()[at]);
  return view.dtype == DType::Bool ? convert<T>(view.at<Bool>()[at]) : convert<T>(get(view, at));
}
template <class T>
HEED_DEVICE void put_any(const View& view, Index at, T x) {
  if (view.dtype == DType::Int32) {
    view.at<int32_t>()[at] = convert<int32_t>(x);
  } else if (view.dtype == DType::Bool) {
    view.at<Bool>()[at] = convert<Bool>(x);
  } else {
    put(view, at, convert<float>(x));
  }
}

// Row r of a floating view whose rows are dense.
struct Row {
  const View& view;
  Index start;

  HEED_DEVICE Row(const View& of, Index r) : view(of), start(r * of.strides[0]) {}
  HEED_DEVICE float operator[](Index i) const { return get(view, start + i); }
  HEED_DEVICE void set(Index i, float x) const { put(view, start + i, x); }
};

struct Plus {
  template <class T>
  HEED_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};
struct Larger {
  template <class T>
  HEED_DEVICE T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Combines x over each group of `Lanes` neighbouring lanes, and gives all of them the result.
template <int Lanes = 32, class T, class F>
HEED_DEVICE T across_lanes(T x, F combine) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) x = combine(x, __shfl_xor_sync(kWholeWarp, x, distance));
  return x;
}

// Kernels that work along rows give each row to a team: a warp if it is short, and a whole block if it is long.
struct Team {
  static constexpr int kThreads = 256;

  template <class... Parameters, class... Arguments>
  static void launch(const Gpu& gpu, void (*kernel)(Parameters...), Index rows, Index n,
                     const Arguments&... arguments) {
    const int size = n <= 1024 ? 32 : kThreads, teams = kThreads / size;
    gpu.launch(kernel, ceil_div(rows, teams), dim3(size, teams), kThreads / 32 * sizeof(uint64_t), arguments...);
  }

  static HEED_DEVICE Strided rows(Index n) {
    return {Index(blockIdx.x) * blockDim.y + threadIdx.y, n, Index(gridDim.x) * blockDim.y};
  }
  static HEED_DEVICE Strided columns(Index n) { return {threadIdx.x, n, blockDim.x}; }
  static HEED_DEVICE bool leads() { return threadIdx.x == 0; }

  // Combines x over the team and gives every member the result. It is also a barrier for the team.
  template <class T, class F>
  static HEED_DEVICE T all(T x, F combine) {
    x = across_lanes(x, combine);
    if (blockDim.x == 32) return __syncwarp(), x;
    T* const partial = reinterpret_cast<T*>(shared_memory());
    __syncthreads();  // the last call's results have been read
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
    __syncthreads();
    return across_lanes<kThreads / 32>(partial[threadIdx.x % (kThreads / 32)], combine);
  }

  template <class Term>
  static HEED_DEVICE float sum(Index n, Term term) {
    float total = 0;
    for (const Index i : columns(n)) total += term(i);
    return all(total, Plus{});
  }

  // What softmax subtracts from a row: its maximum, or 0 if it holds nothing but −∞.
  static HEED_DEVICE float softmax_shift(Row x, Index n) {
    float top = -INFINITY;
    for (const Index i : columns(n)) top = fmaxf(top, x[i]);
    top = all(top, Larger{});
    return top == -INFINITY ? 0 : top;
  }
};

}  // namespace heed::cuda
