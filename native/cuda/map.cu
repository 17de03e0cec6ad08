// Elementwise functions, copies and casts over any strides, a thread to an element, or to a pack of floating
// elements where their rows allow. Bound by memory.
#include "cuda/pack.cuh"
#include "cuda/scalar.cuh"

namespace heed::cuda {
namespace {

template <class T>
struct Operands {
  Function function;
  View views[4];  // the output, then the inputs
  T constants[3];
};

// Where the i-th element lies in each view.
HEED_DEVICE void locate(Index (&offsets)[4], const View (&views)[4], Index i) {
#pragma unroll 1
  for (int axis = views[0].rank - 1; axis > 0; --axis) {
    const Index above = i / views[0].shape[axis], position = i - above * views[0].shape[axis];
#pragma unroll
    for (int v = 0; v < 4; ++v) offsets[v] += position * views[v].strides[axis];
    i = above;
  }
#pragma unroll
  for (int v = 0; v < 4; ++v) offsets[v] += i * views[v].strides[0];
}

template <class T>
__global__ void map_kernel(HEED_PARAMETER Operands<T> k, Index count, FaultRecord* faults) {
  for (const Index i : each_thread(count)) {
    Index offsets[4] = {};
    locate(offsets, k.views, i);
    T x[3], y = 0;
#pragma unroll
    for (int v = 0; v < 3; ++v) x[v] = k.views[v + 1] ? get_any<T>(k.views[v + 1], offsets[v + 1]) : k.constants[v];
    with_function(k.function, [&](auto f) { y = apply<decltype(f)::kFunction>(x[0], x[1], x[2]); });
    put_any(k.views[0], offsets[0], y, faults);
  }
}

// These are too long to repeat for each element of a pack.
HEED_INLINE constexpr bool is_long(Function f) {
  return f == Function::pow || f == Function::sin || f == Function::cos || f == Function::softplus;
}

// Fewer inputs take fewer registers, which leaves room for more threads and so as many loads in flight.
template <int Inputs>
__global__ void __launch_bounds__(256, Inputs == 1 ? 6 : 4)
    packed_map_kernel(HEED_PARAMETER Operands<float> k, Index packs) {
  const int last = k.views[0].rank - 1;
  for (const Index i : each_thread(packs)) {
    Index offsets[4] = {};
    locate(offsets, k.views, i * kPack);
    Fetched<kPack> fetched[Inputs];
    Pack<kPack> x[3] = {0, k.constants[1], k.constants[2]}, y = 0;
#pragma unroll
    for (int v = 1; v <= Inputs; ++v) {
      fetched[v - 1] = At<kPack>{offsets[v]}.fetch(Row(k.views[v], 0), k.views[v].strides[last]);
    }
#pragma unroll
    for (int v = 1; v <= Inputs; ++v) {
      const View& input = k.views[v];
      x[v - 1] = input.strides[last] ? fetched[v - 1].unpacked() : input ? get(input, offsets[v]) : k.constants[v - 1];
    }
    with_function(k.function, [&](auto f) {
      constexpr Function kFunction = is_long(decltype(f)::kFunction) ? Function::copy : decltype(f)::kFunction;
      y = y.of([&](int e) { return apply<kFunction>(x[0][e], x[1][e], x[2][e]); });
    });
    At<kPack>{offsets[0]}.set(Row(k.views[0], 0), y);
  }
}

template <class T>
void map(const Gpu& gpu, const Map& k) {
  Operands<T> operands{k.function, {k.y, k.inputs[0], k.inputs[1], k.inputs[2]}, {}};
  for (int v = 0; v < 3; ++v)
    operands.constants[v] = convert<std::conditional_t<std::is_integral_v<T>, int32_t, T>>(k.constants[v]);
  coalesce(operands.views, 4);
  const Index count = k.y.count();
  if constexpr (std::is_same_v<T, float>) {
    const auto fits = [](const View& input) {
      return in_packs(input) || (input.dtype < DType::Int32 && input.strides[input.rank - 1] == 0);
    };
    const View* const views = operands.views;
    if (!is_long(k.function) && in_packs(views[0]) && fits(views[1]) && fits(views[2]) && fits(views[3])) {
      const auto kernel = views[2] || views[3] ? packed_map_kernel<3> : packed_map_kernel<1>;
      return gpu.launch_each(kernel, count / kPack, operands, count / kPack);
    }
  }
  gpu.launch_each(map_kernel<T>, count, operands, count, gpu.faults);
}

}  // namespace

// int32 is computed in 64 bits, so that a result that does not fit can be seen.
void run(const Gpu& gpu, const Map& k) { working_type(k) == DType::Int32 ? map<Index>(gpu, k) : map<float>(gpu, k); }

}  // namespace heed::cuda
