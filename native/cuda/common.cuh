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
// A value that int32 cannot hold is a fault.
template <class T>
HEED_DEVICE void put_any(const View& view, Index at, T x, FaultRecord* faults) {
  if (view.dtype == DType::Int32) {
    if (!(x >= T(INT32_MIN) && x < -T(INT32_MIN))) faults->raise(Fault::Kind::Overflow, 0, 0);
    view.at<int32_t>()[at] = convert<int32_t>(x);
  } else if (view.dtype == DType::Bool) {
    view.at<Bool>()[at] = convert<Bool>(x);
  } else {
    put(view, at, convert<float>(x));
  }
}

// Stands for float or BFloat16 where a kernel's views may have either type.
struct Mixed {};

// Dense floating elements. A row of an absent view is null.
struct Row {
  char* data;
  bool wide;  // four bytes to an element, not two

  HEED_DEVICE Row(void* start, bool is_wide) : data(static_cast<char*>(start)), wide(is_wide) {}
  // Row r of a view. A kernel that would otherwise be bound by its instructions is compiled for each type T.
  template <class T = Mixed>
  HEED_DEVICE Row(const View& view, Index r, T = {})
      : data(static_cast<char*>(view.data)),
        wide(std::is_same_v<T, Mixed> ? view.dtype != DType::BFloat16 : sizeof(T) == 4) {
    data = address(r * view.strides[0]);
  }

  HEED_DEVICE explicit operator bool() const { return data != nullptr; }
  HEED_DEVICE int size() const { return wide ? 4 : 2; }
  HEED_DEVICE char* address(Index i) const { return data + i * size(); }
  HEED_DEVICE Row from(Index i) const { return {address(i), wide}; }
  HEED_DEVICE float operator[](Index i) const {
    return wide ? reinterpret_cast<float*>(data)[i] : convert<float>(reinterpret_cast<BFloat16*>(data)[i]);
  }
  HEED_DEVICE void set(Index i, float x) const {
    if (wide) {
      reinterpret_cast<float*>(data)[i] = x;
    } else {
      reinterpret_cast<BFloat16*>(data)[i] = {uint16_t(pack_bfloat16(x, 0))};
    }
  }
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
  static constexpr int kMostThreads = 512;
  static constexpr int kSharedBytes = kMostThreads / 32 * 8;  // for `all`, at the start of shared memory

  // A block of the smallest teams whose members have at most `each` of a row's n elements, if there is such a team.
  static dim3 block(Index n, int each = 32) {
    unsigned size = 32;
    while (size < kMostThreads && size * each < n) size *= 2;
    return {size, size == 32 ? 8u : 1u};
  }

  template <class... Parameters, class... Arguments>
  static void launch(const Gpu& gpu, void (*kernel)(Parameters...), Index rows, Index n,
                     const Arguments&... arguments) {
    gpu.launch(kernel, ceil_div(rows, block(n).y), block(n), kSharedBytes, arguments...);
  }

  static HEED_DEVICE Strided rows(Index n) {
    return {Index(blockIdx.x) * blockDim.y + threadIdx.y, n, Index(gridDim.x) * blockDim.y};
  }
  static HEED_DEVICE Strided columns(Index n) { return {threadIdx.x, n, blockDim.x}; }
  static HEED_DEVICE bool leads() { return threadIdx.x == 0; }

  static HEED_DEVICE void barrier() { blockDim.x == 32 ? __syncwarp() : __syncthreads(); }

  // Combines x, of at most 8 bytes, over the team and gives every member the result. It is also a barrier for the team.
  template <class T, class F>
  static HEED_DEVICE T all(T x, F combine) {
    x = across_lanes(x, combine);
    barrier();  // the last call's results have been read
    if (blockDim.x == 32) return x;
    T* const partial = reinterpret_cast<T*>(shared_memory());
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = x;
    __syncthreads();
    x = partial[threadIdx.x & (blockDim.x / 32 - 1)];
    for (int distance = blockDim.x / 64; distance > 0; distance /= 2) {
      x = combine(x, __shfl_xor_sync(kWholeWarp, x, distance));
    }
    return x;
  }

  static HEED_DEVICE float from_leader(float x) {
    return blockDim.x == 32 ? __shfl_sync(kWholeWarp, x, 0) : all(leads() ? x : 0, Plus{});
  }

  template <class Term>
  static HEED_DEVICE float sum(Index n, Term term) {
    float total = 0;
    for (const Index i : columns(n)) total += term(i);
    return all(total, Plus{});
  }
};

}  // namespace heed::cuda
