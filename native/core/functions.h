// The elementwise functions, each written once for every device.
//
// A row is (name, domain, expression). The operands a, b and c have the device's own arithmetic type V, a SIMD vector
// on the CPU, which supplies the operators, `select` and the functions of <cmath> used here. "Real" functions exist for
// floating types only. A name that ends in Backward takes the incoming gradient as a.
#pragma once

#include "core/portable.h"

// clang-format off
#define HEED_FUNCTIONS(X)                                                                \
  X(copy,             Any,  a)                                                           \
  X(add,              Any,  a + b)                                                       \
  X(sub,              Any,  a - b)                                                       \
  X(mul,              Any,  a * b)                                                       \
  X(mulAdd,           Any,  a * b + c)                                                   \
  X(neg,              Any,  -a)                                                          \
  X(abs,              Any,  select(a <= V(0), V(0) - a, a))                              \
  X(sign,             Any,  select(a > V(0), V(1), select(a < V(0), V(-1), V(0))))       \
  X(maximum,          Any,  larger(a, b))                                                \
  X(minimum,          Any,  smaller(a, b))                                               \
  X(clamp,            Any,  smaller(larger(a, b), c))                                    \
  X(where,            Any,  select(a != V(0), b, c))                                     \
  X(eq,               Any,  select(a == b, V(1), V(0)))                                  \
  X(ne,               Any,  select(a != b, V(1), V(0)))                                  \
  X(lt,               Any,  select(a < b, V(1), V(0)))                                   \
  X(le,               Any,  select(a <= b, V(1), V(0)))                                  \
  X(isFinite,         Any,  select(a * V(0) == V(0), V(1), V(0)))                        \
  X(floor,            Real, floor(a))                                                    \
  X(ceil,             Real, -floor(-a))                                                  \
  X(round,            Real, rint(a))                                                     \
  X(div,              Real, a / b)                                                       \
  X(pow,              Real, pow(a, b))                                                   \
  X(square,           Real, a * a)                                                       \
  X(cube,             Real, a * a * a)                                                   \
  X(reciprocal,       Real, V(1) / a)                                                    \
  X(inverseSquare,    Real, V(1) / (a * a))                                              \
  X(sqrt,             Real, sqrt(a))                                                     \
  X(rsqrt,            Real, V(1) / sqrt(a))                                              \
  X(exp,              Real, exp(a))                                                      \
  X(expm1,            Real, expm1(a))                                                    \
  X(log,              Real, log(a))                                                      \
  X(log1p,            Real, log1p(a))                                                    \
  X(softplus,         Real, select(a > V(20), a, log1p(exp(a))))                         \
  X(erf,              Real, erf(a))                                                      \
  X(sin,              Real, sin(a))                                                      \
  X(cos,              Real, cos(a))                                                      \
  X(tanh,             Real, tanh(a))                                                     \
  X(tanhBackward,     Real, a * (V(1) - b * b))                                          \
  X(sigmoid,          Real, sigmoid(a))                                                  \
  X(sigmoidBackward,  Real, a * b * (V(1) - b))                                          \
  X(relu,             Any,  relu(a))                                                     \
  X(reluBackward,     Real, select(b <= V(0), V(0), a))                                  \
  X(reluGated,        Real, relu(a) * b)                                                 \
  X(gelu,             Real, gelu(a))                                                     \
  X(geluBackward,     Real, a * (normal_cdf(b) + gate(b, normal_density(b))))            \
  X(geluGated,        Real, gelu(a) * b)                                                 \
  X(geluTanh,         Real, gelu_tanh(a))                                                \
  X(geluTanhBackward, Real, a * gelu_tanh_slope(b))                                      \
  X(geluTanhGated,    Real, gelu_tanh(a) * b)                                            \
  X(silu,             Real, silu(a))                                                     \
  X(siluBackward,     Real, a * (sigmoid(b) + gate(b, sigmoid(b) * sigmoid(-b))))        \
  X(siluGated,        Real, silu(a) * b)
// clang-format on

namespace heed {

// Both give NaN if either is.
template <class V>
HEED_INLINE V larger(V a, V b) {
  return select((a > b) | (a != a), a, b);
}
template <class V>
HEED_INLINE V smaller(V a, V b) {
  return select((a < b) | (a != a), a, b);
}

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

template <class V>
HEED_INLINE V relu(V x) {
  return select(x < V(0), V(0), x);
}

template <class V>
HEED_INLINE V gelu(V x) {
  return gate(x, normal_cdf(x));
}

template <class V>
HEED_INLINE V silu(V x) {
  return gate(x, sigmoid(x));
}

// GPT-2's stand-in for the normal distribution function: (1 + tanh u) / 2 = sigmoid(2u), u = √(2/π) (x + 0.044715 x³).
template <class V>
HEED_INLINE V tanh_cdf(V x) {
  return sigmoid(x * (V(1.5957691216057308) + V(0.071354816272600249) * x * x));
}

template <class V>
HEED_INLINE V gelu_tanh(V x) {
  return gate(x, tanh_cdf(x));
}

template <class V>
HEED_INLINE V gelu_tanh_slope(V x) {
  const V cdf = tanh_cdf(x);
  return cdf + gate(x * (V(1.5957691216057308) + V(3 * 0.071354816272600249) * x * x), cdf * (V(1) - cdf));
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
