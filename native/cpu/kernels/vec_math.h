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
// Adding this rounds a small number to a whole one, and leaves that in the lowest bits.
template <class T>
constexpr T kRounder = T(Bits<T>(3) << (kMantissaBits<T> - 1));

// Whether any lane of a comparison is true.
template <class Mask>
HEED_INLINE bool any(Mask mask) {
  using Lanes = Vec<int32_t>;
  return fold(Lanes(Lanes::Raw(mask)), [](Lanes a, Lanes b) -> Lanes { return a.raw | b.raw; }) != 0;
}

template <class T>
HEED_INLINE typename Vec<T>::Mask bits_of(Vec<T> x) {
  return typename Vec<T>::Mask(x.raw);
}

// x, negated in the lanes where the top bit of `signs` is set.
template <class T>
HEED_INLINE Vec<T> negated(Vec<T> x, typename Vec<T>::Mask signs) {
  return typename Vec<T>::Raw(bits_of(x) ^ (signs & std::numeric_limits<Bits<T>>::min()));
}

template <class T>
HEED_INLINE Vec<T> abs(Vec<T> x) {
  return negated(x, bits_of(x));
}

// To the nearest whole number, and a half to the even one.
template <class T>
HEED_INLINE Vec<T> rint(Vec<T> x) {
  constexpr T kWhole = T(Bits<T>(1) << kMantissaBits<T>);  // from here on there are no fractions
  return select(abs(x) < kWhole, negated(abs(x) + kWhole - kWhole, bits_of(x)), x);
}

template <class T>
HEED_INLINE Vec<T> floor(Vec<T> x) {
  const Vec<T> nearest = rint(x);
  return select(nearest > x, nearest - T(1), nearest);
}

// f(x…) for vectors of either type, computed in vectors of double.
template <class T, class F, class... More>
HEED_INLINE Vec<T> in_double(F f, Vec<T> x, More... more) {
  if constexpr (kSingle<T>) {
    typedef double Doubles __attribute__((vector_size(2 * kVectorBytes)));
    struct Halves {
      Vec<double> low, high;
    };
    const auto split = [](Vec<T> v) { return bit_cast<Halves>(__builtin_convertvector(v.raw, Doubles)); };
    const Halves y{f(split(x).low, split(more).low...), f(split(x).high, split(more).high...)};
    return __builtin_convertvector(bit_cast<Doubles>(y), typename Vec<T>::Raw);
  } else {
    return f(x, more...);
  }
}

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
    constexpr T kBiased = kRounder<T> + kExponentBias<T>;
    const Vec<T> rounded = x * T(M_LOG2E) + kBiased, n = rounded - kBiased;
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

// exp(x · unit), for x · unit ≤ 0. In float32 it is a power of 2, which is cheaper, and no finer than a result in S
// needs. It errs by as much again as the rounding of x does.
template <class S, class T>
HEED_INLINE Vec<T> weight_of(Vec<T> x, T unit = 1) {
  if constexpr (kSingle<T>) {
    // Minimax fits on |r| ≤ ½, good to 1e-04 and 9e-08.
    return by_octave(x * (unit * T(M_LOG2E)), [](Vec<T> r) HEED_INLINE_LAMBDA {
      if constexpr (std::is_same_v<S, BFloat16>) return polynomial(r, 1, 0.693282928, 0.242210969, 0.0550089309);
      return polynomial(r, 1, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272);
    });
  } else {
    return exp_negative(x * unit);
  }
}

template <class T>
HEED_INLINE Vec<T> exp(Vec<T> x) {
  // 2ⁿ is taken in two halves, so that the result overflows and underflows by itself.
  constexpr T kLimit = T(1.25 * kExponentBias<T> * M_LN2);
  x = min(Vec<T>(kLimit), max(Vec<T>(-kLimit), x));
  const Exponential<T> half(x * T(0.5));
  return (half.excess * (half.excess + T(2)) + T(1)) * half.power * half.power;
}

// eˣ − 1, without cancellation near 0, for x up to 40.
template <class T>
HEED_INLINE Vec<T> exp_less_one(Vec<T> x) {
  const Exponential<T> e(min(Vec<T>(T(40)), max(Vec<T>(T(-40)), x)));
  return e.power * e.excess + (e.power - T(1));
}

template <class T>
HEED_INLINE Vec<T> expm1(Vec<T> x) {
  return any(x > T(40)) ? select(x > T(40), exp(x), exp_less_one(x)) : exp_less_one(x);
}

// Unlike the definition in core/functions.h, this needs no power that could overflow.
template <class T>
HEED_INLINE Vec<T> sigmoid(Vec<T> x) {
  const Vec<T> small = exp_negative(-abs(x));
  return select(x < T(0), small, T(1)) / (small + T(1));
}

template <class T>
HEED_INLINE Vec<T> tanh(Vec<T> x) {
  const Vec<T> less_one = exp_less_one(x + x);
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

template <class T>
HEED_INLINE Vec<T> log1p(Vec<T> x) {
  const Vec<T> sum = x + T(1), lost = (x - (sum - T(1))) / sum;  // by rounding the sum, to first order
  return log(sum) + select(lost == lost, lost, T(0));
}

// Lane by lane through the C library, in double precision: for rare arguments, and for the last digits of float64.
// It is not inlined, because its calls would keep the loop around it from holding anything in registers.
template <class T, class F, class... More>
__attribute__((noinline, cold)) Vec<T> by_lane(F f, Vec<T> x, More... more) {
  for (int lane = 0; lane < kLanes<T>; ++lane) x.raw[lane] = T(f(double(x.raw[lane]), double(more.raw[lane])...));
  return x;
}

// 1/N! − z/(N + 2)! + z²/(N + 4)! − …, where `factorial` is N!.
template <int N, int Terms, class T>
HEED_INLINE Vec<T> taylor(Vec<T> z, double factorial = 1) {
  if constexpr (Terms == 1) {
    return T(1 / factorial);
  } else {
    return T(1 / factorial) - z * taylor<N + 2, Terms - 1>(z, factorial * (N + 1) * (N + 2));
  }
}

// sin(r + quarters · π/2), for |r| ≤ 1 and a whole number of quarter turns below 2²².
template <class T>
HEED_INLINE Vec<T> turned_sine(Vec<T> r, Vec<T> quarters) {
  const auto turns = bits_of(quarters + kRounder<T>);
  const auto odd = (turns & 1) != 0;
  const Vec<T> z = r * r;
  constexpr int kTerms = kSingle<T> ? 6 : 10;
  return negated(select(odd, taylor<0, kTerms>(z), taylor<1, kTerms>(z) * r), turns << (8 * sizeof(T) - 2));
}

// sin(x + Quarters · π/2).
template <int Quarters, class T>
HEED_INLINE Vec<T> sine(Vec<T> x) {
  if (any(abs(x) > T(0x1p20))) return by_lane([](double a) { return Quarters ? ::cos(a) : ::sin(a); }, x);
  const Vec<T> n = x * T(M_2_PI) + kRounder<T> - kRounder<T>;
  // π/2 in three parts, the first two so short that their products with n are exact.
  const auto remainder = [](Vec<double> a, Vec<double> k) HEED_INLINE_LAMBDA {
    return a - k * 0x1.921fb544p0 - k * 0x1.0b4611a6p-34 - k * 0x1.3198a2e037073p-69;
  };
  return turned_sine(in_double(remainder, x, n), n + T(Quarters));
}
template <class T>
HEED_INLINE Vec<T> sin(Vec<T> x) {
  return sine<0>(x);
}
template <class T>
HEED_INLINE Vec<T> cos(Vec<T> x) {
  return sine<1>(x);
}

template <class T>
HEED_INLINE Vec<T> pow(Vec<T> x, Vec<T> y) {
  if (!kSingle<T> || any(~(abs(x) < kInfinity<T>) | ~(abs(y) < kInfinity<T>))) {
    return by_lane([](double a, double b) { return ::pow(a, b); }, x, y);
  }
  const auto power = [](Vec<double> a, Vec<double> b) HEED_INLINE_LAMBDA { return exp(log(a) * b); };
  const Vec<T> size = select(y == T(0), T(1), in_double(power, abs(x), y)), half = y * T(0.5);
  const auto whole = rint(y) == y;
  return select((x < T(0)) & ~whole, T(NAN), negated(size, bits_of(x) & whole & (rint(half) != half)));
}

template <class T>
HEED_INLINE Vec<T> sqrt(Vec<T> x) {
  T lanes[kLanes<T>];
  store(lanes, x);
  for (T& lane : lanes) lane = kSingle<T> ? __builtin_sqrtf(lane) : __builtin_sqrt(lane);  // one instruction in all
  return load(lanes);
}

// erfc(x · unit), for x ≥ 0. It is t · P(t) · e^−z², with z = x · unit, t = 1 / (1 + z/2), and P fitted for least
// relative error.
HEED_INLINE Vec<float> erfc_tail(Vec<float> x, float unit) {
  const Vec<float> t = 1.f / (x * (unit / 2) + 1.f);
  return t * weight_of<float>(x * x, -unit * unit) *
         polynomial(t, 0.28208196, 0.282461188, 0.242423229, 0.205592892, -0.0339713826, 0.289376969, -0.497607816,
                    0.289832968, -0.060190059);
}

// The definition in core/functions.h, in fewer steps. Beyond 15 the tail is zero.
HEED_INLINE Vec<float> gelu(Vec<float> x) {
  const Vec<float> size = min(Vec<float>(15.f), abs(x));
  return max(Vec<float>(0.f), x) - size * 0.5f * erfc_tail(size, float(M_SQRT1_2));
}

template <class T>
HEED_INLINE Vec<T> erfc(Vec<T> x) {
  if constexpr (kSingle<T>) {
    const Vec<T> tail = erfc_tail(abs(x), 1);
    return select(x < T(0), T(2) - tail, tail);
  } else {
    return by_lane([](double a) { return ::erfc(a); }, x);
  }
}

template <class T>
HEED_INLINE Vec<T> erf(Vec<T> x) {
  if constexpr (kSingle<T>) {
    // Near 0, where 1 − erfc x would cancel, Taylor's series.
    const Vec<T> series =
        polynomial(x * x, 1., -1. / 3, 1. / 10, -1. / 42, 1. / 216, -1. / 1320, 1. / 9360, -1. / 75600);
    return select(abs(x) < T(0.75), x * T(M_2_SQRTPI) * series, negated(T(1) - erfc(abs(x)), bits_of(x)));
  } else {
    return by_lane([](double a) { return ::erf(a); }, x);
  }
}

}  // namespace heed::cpu::HEED_ISA
