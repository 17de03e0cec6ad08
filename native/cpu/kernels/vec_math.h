// The functions of <cmath> over vectors. In float32 they are good to a few units in the last place. NaN gives NaN.
#pragma once

#include <math.h>

#include "cpu/kernels/vec.h"

namespace heed::cpu::HEED_ISA {

template <class T>
constexpr bool kSingle = std::is_same_v<T, float>;
template <class T>
constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
template <class T>
constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;

// c₀ + c₁x + c₂x² + …
template <class T, class... Rest>
HEED_INLINE Vec<T> polynomial(Vec<T> x, double c, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return T(c);
  } else {
    return polynomial(x, rest...) * x + T(c);
  }
}

// eˣ as power · (1 + excess), where power is 2ⁿ. x must lie where 2ⁿ is a normal number, or just below, which gives 0.
template <class T>
struct Exponential {
  Vec<T> power, excess;

  HEED_INLINE explicit Exponential(Vec<T> x) {
    // Adding this rounds to a whole number, and leaves n + bias in the lowest bits.
    constexpr T kRounder = T(Bits<T>(3) << (kMantissaBits<T> - 1)) + kExponentBias<T>;
    const Vec<T> rounded = x * T(M_LOG2E) + kRounder, n = rounded - kRounder;
    power = typename Vec<T>::Raw(typename Vec<T>::Mask(rounded.raw) << kMantissaBits<T>);
    // ln 2 in two parts, the first so short that its product with n is exact.
    const Vec<T> r = x - n * T(0.693359375) + n * T(2.1219444005469058e-4);
    if constexpr (kSingle<T>) {  // a minimax fit on |r| ≤ ln 2 / 2
      excess = r * polynomial(r, 0.999999707, 0.499991493, 0.166676366, 0.0418979649, 0.00829030246);
    } else {
      excess = r * polynomial(r, 1., 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320, 1. / 362880,
                              1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800);
    }
  }
};

// eˣ for x ≤ 0, which is all that softmax needs. Results below the normal range are 0, and so is e^−∞.
template <class T>
HEED_INLINE Vec<T> exp_negative(Vec<T> x) {
  const Exponential<T> e(max(Vec<T>(T(-kExponentBias<T> * M_LN2)), x));
  return e.power * e.excess + e.power;
}

template <class T>
HEED_INLINE Vec<T> exp(Vec<T> x) {
  // 2ⁿ is taken in two halves, so that the result overflows and underflows by itself.
  constexpr T kLimit = T(1.25 * kExponentBias<T> * M_LN2);
  x = min(Vec<T>(kLimit), max(Vec<T>(-kLimit), x));
  const Exponential<T> half(x * T(0.5));
  return (half.excess * (half.excess + T(2)) + T(1)) * half.power * half.power;
}

template <class T>
HEED_INLINE Vec<T> tanh(Vec<T> x) {
  const Exponential<T> e(min(Vec<T>(T(40)), max(Vec<T>(T(-40)), x + x)));
  const Vec<T> less_one = e.power * e.excess + (e.power - T(1));  // e²ˣ − 1, without cancellation near 0
  return less_one / (less_one + T(2));
}

template <class T>
HEED_INLINE Vec<T> log(Vec<T> x) {
  using Raw = typename Vec<T>::Raw;
  using Whole = typename Vec<T>::Mask;
  // x = 2ⁿ · m with √½ ≤ m < √2, and ln m = 2 artanh((m − 1) / (m + 1)).
  const Whole subnormal = x < std::numeric_limits<T>::min();
  const Whole bits = Whole(select(subnormal, x * T(0x1p64), x).raw);
  const Whole exponent = (bits - Whole(Vec<T>(T(M_SQRT1_2)).raw)) >> kMantissaBits<T>;
  const Vec<T> m = Raw(bits - (exponent << kMantissaBits<T>));
  const Vec<T> n = __builtin_convertvector(exponent - (subnormal & 64), Raw);
  const Vec<T> s = (m - T(1)) / (m + T(1)), z = s * s;
  Vec<T> series = T(0);
  for (int term = kSingle<T> ? 9 : 21; term > 0; term -= 2) series = series * z + T(2. / term);
  const Vec<T> special = select(x == T(0), -kInfinity<T>, select(x < T(0), T(NAN), x));
  return select((x > T(0)) & (x < kInfinity<T>), s * series + n * T(M_LN2), special);
}

// Lane by lane through the C library, in double precision: for what no Transformer spends its time on.
template <class T, class F, class... More>
HEED_INLINE Vec<T> by_lane(F f, Vec<T> x, More... more) {
  for (int lane = 0; lane < kLanes<T>; ++lane) x.raw[lane] = T(f(double(x.raw[lane]), double(more.raw[lane])...));
  return x;
}
template <class T>
HEED_INLINE Vec<T> sin(Vec<T> x) {
  return by_lane([](double a) { return ::sin(a); }, x);
}
template <class T>
HEED_INLINE Vec<T> cos(Vec<T> x) {
  return by_lane([](double a) { return ::cos(a); }, x);
}
template <class T>
HEED_INLINE Vec<T> pow(Vec<T> x, Vec<T> y) {
  return by_lane([](double a, double b) { return ::pow(a, b); }, x, y);
}

template <class T>
HEED_INLINE Vec<T> sqrt(Vec<T> x) {
  T lanes[kLanes<T>];
  store(lanes, x);
  for (T& lane : lanes) lane = kSingle<T> ? __builtin_sqrtf(lane) : __builtin_sqrt(lane);  // one instruction in all
  return load(lanes);
}

template <class T>
HEED_INLINE Vec<T> erfc(Vec<T> x) {
  if constexpr (kSingle<T>) {
    // For x ≥ 0, erfc x = t · P(t) · e^−x², with t = 1 / (1 + x/2) and P fitted for least relative error.
    const Vec<T> t = T(1) / (max(x, -x) * T(0.5) + T(1));
    const Vec<T> tail = t * exp_negative(-x * x) *
                        polynomial(t, 0.28208196, 0.282461188, 0.242423229, 0.205592892, -0.0339713826, 0.289376969,
                                   -0.497607816, 0.289832968, -0.060190059);
    return select(x < T(0), T(2) - tail, tail);
  } else {
    return by_lane([](double a) { return ::erfc(a); }, x);
  }
}

}  // namespace heed::cpu::HEED_ISA
