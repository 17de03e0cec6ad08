#include "core/kernels.h"

#include <cmath>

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

Map copy_of(View to, View from) {
  for (int axis = 0; axis < to.rank; ++axis) {
    if (to.strides[axis] == 0) to.shape[axis] = from.shape[axis] = least(1, to.shape[axis]);
  }
  return {Function::copy, to, {from, {}, {}}, {}};
}

template <class T>
AdamStep<T>::AdamStep(const Adam& k)
    : beta1(T(k.beta1)),
      beta2(T(k.beta2)),
      rest1(T(1 - k.beta1)),
      rest2(T(1 - k.beta2)),
      epsilon(T(k.epsilon)),
      l2(T(k.l2)),
      decay(T(k.decay)),
      // Both averages start from zero. These two factors undo that bias.
      rate(T(k.rate / (1 - std::pow(k.beta1, k.step)))),
      unbias(T(1 / std::sqrt(1 - std::pow(k.beta2, k.step)))) {}

template AdamStep<float>::AdamStep(const Adam&);
template AdamStep<double>::AdamStep(const Adam&);

}  // namespace heed
