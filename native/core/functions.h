// The elementwise functions, each written once for every device.
//
// A row is (name, domain, expression). The operands a, b and c have the device's own arithmetic type V, a SIMD vector
// on the CPU, which supplies the operators, `select` and the functions of <cmath> used here. "Real" functions exist for
// floating types only. A name that ends in Backward takes the incoming gradient as a.
#pragma once

#include "core/portable.h"

// clang-format off
#define HEED_FUNCTIONS(X)                                                                \
  X(copy,            Any,  a)                                                            \
  X(add,             Any,  a + b)                                                        \
  X(sub,             Any,  a - b)                                                        \
  X(mul,             Any,  a * b)                                                        \
  X(mulAdd,          Any,  a * b + c)                                                    \
  X(neg,             Any,  -a)                                                           \
  X(abs,             Any,  select(a <= V(0), V(0) - a, a))                               \
  X(sign,            Any,  select(a > V(0), V(1), select(a < V(0), V(-1), a)))           \
  X(maximum,         Any,  select((a > b) | (a != a), a, b))                             \
  X(minimum,         Any,  select((a < b) | (a != a), a, b))                             \
  X(where,           Any,  select(a != V(0), b, c))                                      \
  X(eq,              Any,  select(a == b, V(1), V(0)))                                   \
  X(ne,              Any,  select(a != b, V(1), V(0)))                                   \
  X(lt,              Any,  select(a < b, V(1), V(0)))                                    \
  X(le,              Any,  select(a <= b, V(1), V(0)))                                   \
  X(div,             Real, a / b)                                                        \
  X(pow,             Real, pow(a, b))                                                    \
  X(exp,             Real, exp(a))                                                       \
  X(log,             Real, log(a))                                                       \
  X(sqrt,            Real, sqrt(a))                                                      \
  X(sin,             Real, sin(a))                                                       \
  X(cos,             Real, cos(a))                                                       \
  X(tanh,            Real, tanh(a))                                                      \
  X(tanhBackward,    Real, a * (V(1) - b * b))                                           \
  X(sigmoid,         Real, sigmoid(a))                                                   \
  X(sigmoidBackward, Real, a * b * (V(1) - b))                                           \
  X(relu,            Any,  select(a < V(0), V(0), a))                                    \
  X(reluBackward,    Real, select(b <= V(0), V(0), a))                                   \
  X(gelu,            Real, gate(a, normal_cdf(a)))                                       \
  X(geluBackward,    Real, a * (normal_cdf(b) + gate(b, normal_density(b))))             \
  X(silu,            Real, gate(a, sigmoid(a)))                                          \
  X(siluBackward,    Real, a * (sigmoid(b) + gate(b, sigmoid(b) * sigmoid(-b))))
// clang-format on

namespace heed {

template <class V>
HEED_INLINE V sigmoid(V x) {
  return V(1) / (V(1) + exp(-x));
}

template <class V>
HEED_INLINE V normal_cdf(V x) {
  return V(0.5) * erfc(x * V(-0.70710678118654752));
}

template <class V>
HEED_INLINE V normal_density(V x) {
  return V(0.39894228040143268) * exp(V(-0.5) * x * x);
}

// x · weight, where a weight of zero silences even an infinite x.
template <class V>
HEED_INLINE V gate(V x, V weight) {
  return select(weight == V(0), V(0), x * weight);
}

enum class Domain { Any, Real };

#define HEED_X(name, domain, expression) name,
enum class Function { HEED_FUNCTIONS(HEED_X) Count };
#undef HEED_X

template <Function>
struct Definition;

#define HEED_X(name, domain, expression)                                          \
  template <>                                                                     \
  struct Definition<Function::name> {                                             \
    static constexpr Domain kDomain = Domain::domain;                             \
    template <class V>                                                            \
    static HEED_INLINE V apply(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) { \
      return expression;                                                          \
    }                                                                             \
  };
HEED_FUNCTIONS(HEED_X)
#undef HEED_X

}  // namespace heed
