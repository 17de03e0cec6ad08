// Elementwise functions, copies and casts over any strides, a thread to an element. Bound by memory.
#include "cuda/scalar.cuh"

namespace heed::cuda {
namespace {

template <class T>
struct Operands {
  Function function;
  View views[4];  // the output, then the inputs
  T constants[3];
};

template <class T>
__global__ void map_kernel(HEED_PARAMETER Operands<T> k, Index count) {
  for (const Index i : each_thread(count)) {
    Index offsets[4] = {}, rest = i;
    for (int axis = k.views[0].rank - 1; axis >= 0; --axis) {
      const Index above = axis == 0 ? 0 : rest / k.views[0].shape[axis],
                  position = rest - above * k.views[0].shape[axis];
#pragma unroll
      for (int v = 0; v < 4; ++v) offsets[v] += position * k.views[v].strides[axis];
      rest = above;
    }
    T x[3], y = 0;
#pragma unroll
    for (int v = 0; v < 3; ++v) x[v] = k.views[v + 1] ? get_any<T>(k.views[v + 1], offsets[v + 1]) : k.constants[v];
    switch (k.function) {
#define HEED_X(name, domain, expression)         \
  case Function::name:                           \
    y = apply<Function::name>(x[0], x[1], x[2]); \
    break;
      HEED_FUNCTIONS(HEED_X)
#undef HEED_X
      default:
        break;
    }
    put_any(k.views[0], offsets[0], y);
  }
}

template <class T>
void map(const Gpu& gpu, const Map& k) {
  Operands<T> operands{k.function, {k.y, k.inputs[0], k.inputs[1], k.inputs[2]}, {}};
  for (int v = 0; v < 3; ++v) operands.constants[v] = convert<T>(k.constants[v]);
  coalesce(operands.views, 4);
  gpu.launch_each(map_kernel<T>, k.y.count(), operands, k.y.count());
}

}  // namespace

void run(const Gpu& gpu, const Map& k) { working_type(k) == DType::Int32 ? map<int32_t>(gpu, k) : map<float>(gpu, k); }

}  // namespace heed::cuda
