#include "core/kernels.h"

namespace heed {

DType working_type(const Map& k) {
  DType type = DType::Bool;
  for (const View& input : k.inputs) {
    if (input && type != DType::Float64 && (input.dtype < type || input.dtype == DType::Float64)) type = input.dtype;
  }
  if (type == DType::Bool) type = k.y.dtype;
  if (type < DType::Int32) return type == DType::Float64 ? type : DType::Float32;
#define HEED_X(name, domain, expression) Domain::domain,
  constexpr Domain kDomains[] = {HEED_FUNCTIONS(HEED_X)};
#undef HEED_X
  return kDomains[int(k.function)] == Domain::Any ? DType::Int32 : DType::Float32;
}

Reduce sums_of(const Gemm& k) {
  const View terms{k.a.data, k.a.dtype, 3, {1, k.a.shape[1], k.a.shape[0]}, {0, k.a.strides[1], 1}};
  return {Reduce::Kind::Sum, with_unit_axis(k.sums, 0), terms};
}

Map copy_of(View to, View from) {
  for (int axis = 0; axis < to.rank; ++axis) {
    if (to.strides[axis] == 0) to.shape[axis] = from.shape[axis] = least(1, to.shape[axis]);
  }
  return {Function::copy, to, {from, {}, {}}, {}};
}

}  // namespace heed
