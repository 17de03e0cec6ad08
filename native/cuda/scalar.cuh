// A float or an integer dressed as the arithmetic type that core/functions.h is written over.
#pragma once

#include "cuda/common.cuh"

namespace heed::cuda {

template <class T>
struct Scalar {
  T value;

  template <class U>
  HEED_INLINE explicit Scalar(U x) : value(T(x)) {}

  HEED_INLINE Scalar operator-() const { return Scalar(-value); }
#define HEED_ARITHMETIC(op) \
  friend HEED_INLINE Scalar operator op(Scalar a, Scalar b) { return Scalar(a.value op b.value); }
#define HEED_COMPARISON(op) \
  friend HEED_INLINE bool operator op(Scalar a, Scalar b) { return a.value op b.value; }
#define HEED_MATH(name) \
  friend HEED_INLINE Scalar name(Scalar a) { return Scalar(name##f(a.value)); }
  // clang-format off
  HEED_ARITHMETIC(+) HEED_ARITHMETIC(-) HEED_ARITHMETIC(*) HEED_ARITHMETIC(/)
  HEED_COMPARISON(==) HEED_COMPARISON(!=) HEED_COMPARISON(<) HEED_COMPARISON(<=) HEED_COMPARISON(>)
  HEED_MATH(exp) HEED_MATH(log) HEED_MATH(sqrt) HEED_MATH(sin) HEED_MATH(cos) HEED_MATH(tanh) HEED_MATH(erfc)
  HEED_MATH(expm1) HEED_MATH(log1p) HEED_MATH(erf) HEED_MATH(floor) HEED_MATH(rint)
  friend HEED_INLINE Scalar pow(Scalar a, Scalar b) { return Scalar(powf(a.value, b.value)); }
  friend HEED_INLINE Scalar select(bool condition, Scalar yes, Scalar no) { return condition ? yes : no; }
  // clang-format on
#undef HEED_ARITHMETIC
#undef HEED_COMPARISON
#undef HEED_MATH
};

template <Function F, class T>
HEED_DEVICE T apply(T a, T b, T c) {
  if constexpr (std::is_integral_v<T> && Definition<F>::kDomain == Domain::Real) {
    return 0;  // never asked for: see working_type
  } else {
    return Definition<F>::apply(Scalar<T>(a), Scalar<T>(b), Scalar<T>(c)).value;
  }
}

template <Function F>
struct Named {
  static constexpr Function kFunction = F;
};

// Calls f(Named<function>{}), for a function that is known only as the kernel runs.
template <class F>
HEED_DEVICE void with_function(Function function, F f) {
  switch (function) {
#define HEED_X(name, domain, expression) \
  case Function::name:                   \
    return f(Named<Function::name>{});
    HEED_FUNCTIONS(HEED_X)
#undef HEED_X
    default:
      return;
  }
}

}  // namespace heed::cuda
