// The one vector type that every CPU kernel is written over, in the vector extensions of GCC and Clang.
//
// This folder is compiled once for each instruction set, into the namespace that HEED_ISA names. Its intrinsics are
// all here, each beside the portable code that it replaces. AMX has registers of its own: see product_amx.cpp.
#pragma once

#include <cstring>
#include <limits>
#include <utility>

#include "core/dtype.h"

#if defined(__AVX512F__)
#define HEED_VECTOR_BYTES 64
#include <immintrin.h>
#elif defined(__AVX2__)
#define HEED_VECTOR_BYTES 32
#include <immintrin.h>
#elif !defined(HEED_VECTOR_BYTES)
#define HEED_VECTOR_BYTES 16
#endif

namespace heed::cpu::HEED_ISA {

constexpr int kVectorBytes = HEED_VECTOR_BYTES;

template <class T>
constexpr int kLanes = kVectorBytes / sizeof(T);

template <class T>
constexpr T kInfinity = std::numeric_limits<T>::infinity();

template <class T>
struct Native {
  typedef T Type __attribute__((vector_size(kVectorBytes)));
};

// The signed integer as wide as T.
template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, int64_t, int32_t>;

template <class T>
struct Vec {
  using Raw = typename Native<T>::Type;
  using Mask = typename Native<Bits<T>>::Type;  // all ones or all zeros in each lane

  Raw raw;

  Vec() = default;
  HEED_INLINE Vec(Raw lanes) : raw(lanes) {}
  HEED_INLINE Vec(T value) : raw(value - Raw{}) {}

  HEED_INLINE Vec operator-() const { return -raw; }
#define HEED_ARITHMETIC(op)                                                   \
  friend HEED_INLINE Vec operator op(Vec a, Vec b) { return a.raw op b.raw; } \
  HEED_INLINE void operator op##=(Vec b) { raw = raw op b.raw; }
#define HEED_COMPARISON(op) \
  friend HEED_INLINE Mask operator op(Vec a, Vec b) { return Mask(a.raw op b.raw); }
  // clang-format off
  HEED_ARITHMETIC(+) HEED_ARITHMETIC(-) HEED_ARITHMETIC(*) HEED_ARITHMETIC(/) HEED_ARITHMETIC(^)
  HEED_COMPARISON(==) HEED_COMPARISON(!=) HEED_COMPARISON(<) HEED_COMPARISON(<=) HEED_COMPARISON(>)
  friend HEED_INLINE Vec select(Mask mask, Vec yes, Vec no) { return mask ? yes.raw : no.raw; }
  // clang-format on
#undef HEED_ARITHMETIC
#undef HEED_COMPARISON
};

// Both give b if either is NaN. Beside a constant, GCC would make the portable code a comparison and a blend.
template <class T>
HEED_INLINE Vec<T> max(Vec<T> a, Vec<T> b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) return _mm512_maskz_max_ps(0xffff, a.raw, b.raw);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) return _mm256_max_ps(a.raw, b.raw);
#endif
  return a.raw > b.raw ? a.raw : b.raw;
}
template <class T>
HEED_INLINE Vec<T> min(Vec<T> a, Vec<T> b) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) return _mm512_maskz_min_ps(0xffff, a.raw, b.raw);
#elif defined(__AVX2__)
  if constexpr (std::is_same_v<T, float>) return _mm256_min_ps(a.raw, b.raw);
#endif
  return a.raw < b.raw ? a.raw : b.raw;
}

// 2ⁿ · f(x − n), where n is the whole number nearest to x ≤ 127. Below the normal range it may give 0.
template <class F>
HEED_INLINE Vec<float> by_octave(Vec<float> x, F f) {
#if defined(__AVX512F__)
  constexpr int kNearest = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
  return _mm512_maskz_scalef_ps(0xffff, f(Vec<float>(_mm512_maskz_reduce_ps(0xffff, x.raw, kNearest))).raw,
                                _mm512_maskz_roundscale_ps(0xffff, x.raw, kNearest));
#else
  constexpr float kBiased = 0x1.8p23f + 127;  // adding this leaves n + 127 in the lowest bits
  x = max(Vec<float>(-127.f), x);
  const Vec<float> rounded = x + kBiased;
  return f(x - (rounded - kBiased)) * Vec<float>::Raw(Vec<float>::Mask(rounded.raw) << 23);
#endif
}

template <class T, size_t... Lane>
HEED_INLINE Vec<T> lane_numbers(std::index_sequence<Lane...>) {
  return typename Vec<T>::Raw{T(Lane)...};
}
// 0, 1, 2, …
template <class T>
HEED_INLINE Vec<T> lane_numbers() {
  return lane_numbers<T>(std::make_index_sequence<kLanes<T>>{});
}

template <class T>
HEED_INLINE typename Vec<T>::Mask first_lanes(Index count) {
  return lane_numbers<Bits<T>>() < Bits<T>(count);
}

template <class T>
HEED_INLINE Vec<T> load(const T* p) {
  typename Vec<T>::Raw raw;
  std::memcpy(&raw, p, sizeof raw);
  return raw;
}

template <class T>
HEED_INLINE void store(T* p, Vec<T> v) {
  typedef typename Vec<T>::Raw Unaligned __attribute__((aligned(alignof(T))));
  *reinterpret_cast<Unaligned*>(p) = v.raw;  // unlike memcpy, this cannot alias the caller's pointers and sizes
}

// The first `count` lanes, touching no memory beyond them. The other lanes load as zero.
template <class T>
HEED_INLINE Vec<T> load(const T* p, Index count) {
  using Raw = typename Vec<T>::Raw;
#if defined(__SANITIZE_ADDRESS__)  // which does not check masked instructions
  Raw raw{};
  std::memcpy(&raw, p, count * sizeof(T));
  return raw;
#elif defined(__AVX512F__)
  return Raw(_mm512_maskz_loadu_epi32(__mmask16((1u << (count * sizeof(T) / 4)) - 1), p));
#elif defined(__AVX2__)
  return Raw(_mm256_maskload_ps(reinterpret_cast<const float*>(p), __m256i(first_lanes<T>(count))));
#else
  Raw raw{};
  for (int lane = 0; lane < kLanes<T>; ++lane) raw[lane] = lane < count ? p[lane] : T(0);
  return raw;
#endif
}

template <class T>
HEED_INLINE void store(T* p, Vec<T> v, Index count) {
#if defined(__SANITIZE_ADDRESS__)
  std::memcpy(p, &v.raw, count * sizeof(T));
#elif defined(__AVX512F__)
  _mm512_mask_storeu_epi32(p, __mmask16((1u << (count * sizeof(T) / 4)) - 1), __m512i(v.raw));
#elif defined(__AVX2__)
  _mm256_maskstore_ps(reinterpret_cast<float*>(p), __m256i(first_lanes<T>(count)), __m256(v.raw));
#else
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) p[lane] = v.raw[lane];
  }
#endif
}

// bfloat16 is widened to float32 as it is loaded, and rounded to nearest even as it is stored.
typedef uint16_t Halves __attribute__((vector_size(kVectorBytes / 2)));

HEED_INLINE Vec<float> widen_halves(Halves halves) {
#if defined(__AVX512F__)  // GCC would convert each half of the vector apart
  const auto words = Native<uint32_t>::Type(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(halves)));
#elif defined(__AVX2__)
  const auto words = Native<uint32_t>::Type(_mm256_cvtepu16_epi32(__m128i(halves)));
#else
  const auto words = __builtin_convertvector(halves, Native<uint32_t>::Type);
#endif
  return Vec<float>::Raw(words << 16);
}

HEED_INLINE Halves round_to_halves(Vec<float> v) {
  const auto bits = Native<uint32_t>::Type(v.raw);
  const auto rounded = v == v ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
#if defined(__AVX512F__)
  return Halves(_mm512_maskz_cvtepi32_epi16(0xffff, __m512i(rounded)));
#else
  return __builtin_convertvector(rounded, Halves);
#endif
}

HEED_INLINE Vec<float> load(const BFloat16* p) {
  Halves halves;
  std::memcpy(&halves, p, sizeof halves);
  return widen_halves(halves);
}

HEED_INLINE void store(BFloat16* p, Vec<float> v) {
  typedef Halves Unaligned __attribute__((aligned(alignof(BFloat16))));
  *reinterpret_cast<Unaligned*>(p) = round_to_halves(v);
}

HEED_INLINE Vec<float> load(const BFloat16* p, Index count) {
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  return widen_halves(Halves(_mm256_maskz_loadu_epi16(__mmask16((1u << count) - 1), p)));
#else
  Halves halves{};
  std::memcpy(&halves, p, count * sizeof *p);
  return widen_halves(halves);
#endif
}

HEED_INLINE void store(BFloat16* p, Vec<float> v, Index count) {
  const Halves halves = round_to_halves(v);
#if defined(__AVX512F__) && !defined(__SANITIZE_ADDRESS__)
  _mm256_mask_storeu_epi16(p, __mmask16((1u << count) - 1), __m256i(halves));
#else
  std::memcpy(p, &halves, count * sizeof *p);
#endif
}

// One vector's place in a row. `Whole` is false at the row's ragged end.
template <class T, bool Whole>
struct Place {
  Index index, count;

  HEED_INLINE Vec<T> operator()(const T* row) const { return Whole ? load(row + index) : load(row + index, count); }
  HEED_INLINE void set(T* row, Vec<T> v) const { Whole ? store(row + index, v) : store(row + index, v, count); }
  HEED_INLINE Vec<T> operator()(const BFloat16* row) const {
    return Whole ? load(row + index) : load(row + index, count);
  }
  HEED_INLINE void set(BFloat16* row, Vec<T> v) const { Whole ? store(row + index, v) : store(row + index, v, count); }
  // v, with `filler` in the lanes past the row's end.
  HEED_INLINE Vec<T> pad(Vec<T> v, T filler) const { return Whole ? v : select(first_lanes<T>(count), v, filler); }
};

// Calls f(place) along a row of n elements.
template <class T, class F>
HEED_INLINE void along(Index n, F&& f) {
  Index i = 0;
  for (; i + kLanes<T> <= n; i += kLanes<T>) f(Place<T, true>{i, kLanes<T>});
  if (i < n) f(Place<T, false>{i, n - i});
}

// Lane i of the result is lane Pick::from(i) of a and b laid end to end.
template <class Pick, class T, size_t... Lane>
HEED_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b, std::index_sequence<Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a.raw, b.raw, Pick::from(Lane, kLanes<T>)...);
#else
  return __builtin_shuffle(a.raw, b.raw, typename Vec<T>::Mask{Pick::from(Lane, kLanes<T>)...});
#endif
}
template <class Pick, class T>
HEED_INLINE Vec<T> shuffle(Vec<T> a, Vec<T> b) {
  return shuffle<Pick>(a, b, std::make_index_sequence<kLanes<T>>{});
}

template <int Distance>
struct Across {
  static constexpr int from(int lane, int) { return lane ^ Distance; }
};
// Seen as blocks of Width lanes: the even blocks of a and b in turn, or the odd ones.
template <int Width, bool Odd>
struct Blocks {
  static constexpr int from(int lane, int lanes) { return (lane & Width ? lanes + lane - Width : lane) + Odd * Width; }
};
// Within each block of Width lanes: the first halves of a and b interleaved, or the second halves.
template <int Width, bool Second>
struct Zip {
  static constexpr int from(int lane, int lanes) {
    return lane % 2 * lanes + lane / Width * Width + Second * Width / 2 + lane % Width / 2;
  }
};

// Combines the lanes of v into one value.
template <class T, class F, int Distance = kLanes<T> / 2>
HEED_INLINE T fold(Vec<T> v, F combine) {
  if constexpr (Distance == 0) {
    return v.raw[0];
  } else {
    return fold<T, F, Distance / 2>(combine(v, shuffle<Across<Distance>>(v, v)), combine);
  }
}
template <class T>
HEED_INLINE T sum_of(Vec<T> v) {
  return fold(v, [](Vec<T> a, Vec<T> b) { return a + b; });
}
template <class T>
HEED_INLINE T max_of(Vec<T> v) {
  return fold(v, [](Vec<T> a, Vec<T> b) { return max(a, b); });
}

// Transposes a square of vectors: first within 128-bit blocks, where shuffles are cheapest, then between them.
template <class T, int Step = 1>
HEED_INLINE void transpose(Vec<T> (&rows)[kLanes<T>]) {
  constexpr int kBlock = 16 / sizeof(T);
  if constexpr (Step < kLanes<T>) {
    Vec<T> next[kLanes<T>];
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) {
      if constexpr (Step < kBlock) {
        const int first = i / kBlock * kBlock + i % kBlock / 2;
        const Vec<T> a = rows[first], b = rows[first + kBlock / 2];
        next[i] = i % 2 ? shuffle<Zip<kBlock, true>>(a, b) : shuffle<Zip<kBlock, false>>(a, b);
      } else {
        const Vec<T> a = rows[i & ~Step], b = rows[i | Step];
        next[i] = i & Step ? shuffle<Blocks<Step, true>>(a, b) : shuffle<Blocks<Step, false>>(a, b);
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes<T>; ++i) rows[i] = next[i];
    transpose<T, Step * 2>(rows);
  }
}

// Whether this build multiplies pairs of bfloat16s, which the processor may still be unable to. The portable build of
// that width does so, and has AMX, in plain code: it is there so that any processor can test what leads up to them.
constexpr bool kPairs = kVectorBytes == 64;
#if defined(__AVX512F__)
constexpr bool kImitated = false;
#else
constexpr bool kImitated = kPairs;
#endif

// sum += a · b. If `Paired`, each lane of a and b holds two bfloat16s, and both products are added.
template <bool Paired, class T>
HEED_INLINE void add_product(Vec<T>& sum, Vec<T> a, Vec<T> b) {
  if constexpr (Paired) {
#if defined(__AVX512F__)  // Clang checks the constraints even where this is never instantiated
    // Not the intrinsic, which would let the compiler use AVX512-BF16 anywhere in the file.
    typename Vec<T>::Raw raw = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    sum.raw = raw;
#else
    using Bits = Native<uint32_t>::Type;
    sum.raw += decltype(a.raw)(Bits(a.raw) & 0xffff0000) * decltype(a.raw)(Bits(b.raw) & 0xffff0000);
    sum.raw += decltype(a.raw)(Bits(a.raw) << 16) * decltype(a.raw)(Bits(b.raw) << 16);
#endif
  } else {
    sum += a * b;
  }
}

// For those products, and only where they run: a and b as bfloat16s, with a's in the low half of each lane.
HEED_INLINE Vec<float> pair_up(Vec<float> a, Vec<float> b) {
  typedef uint16_t Both __attribute__((vector_size(kVectorBytes)));
  Both both;
#if defined(__AVX512F__)
  Both order;
  for (int i = 0; i < 2 * kLanes<float>; ++i) order[i] = i % 2 * kLanes<float> + i / 2;
  asm("vcvtne2ps2bf16 %1, %2, %0\n\tvpermw %0, %3, %0" : "=&v"(both) : "v"(a.raw), "v"(b.raw), "v"(order));
#else
  const Halves halves[2] = {round_to_halves(a), round_to_halves(b)};
  for (int i = 0; i < 2 * kLanes<float>; ++i) both[i] = halves[i % 2][i / 2];
#endif
  return Vec<float>::Raw(both);
}

// Likewise, v as half a vector of pairs, each of two neighbouring lanes.
HEED_INLINE void store_pairs(float* p, Vec<float> v) {
  typedef Halves Anywhere __attribute__((aligned(alignof(BFloat16)), may_alias));
#if defined(__AVX512F__)
  asm("vcvtneps2bf16 %1, %0" : "=v"(*reinterpret_cast<Anywhere*>(p)) : "v"(v.raw));
#else
  *reinterpret_cast<Anywhere*>(p) = round_to_halves(v);
#endif
}

using Words = Vec<uint32_t>;

// The 64-bit products that Philox needs, lane by lane.
HEED_INLINE void multiply_wide(Words a, uint32_t b, Words& high, Words& low) {
  using Pairs = Native<uint64_t>::Type;
  const auto times_even = [b](Pairs x) HEED_INLINE_LAMBDA {
#if defined(__AVX512F__)
    return Words(Words::Raw(_mm512_maskz_mul_epu32(0xff, __m512i(x), _mm512_set1_epi64(b))));
#elif defined(__AVX2__)
    return Words(Words::Raw(_mm256_mul_epu32(__m256i(x), _mm256_set1_epi64x(b))));
#else
    return Words(Words::Raw((x & 0xffffffff) * b));
#endif
  };
  const Words even = times_even(Pairs(a.raw)), odd = times_even(Pairs(a.raw) >> 32);
  low = shuffle<Blocks<1, false>>(even, odd);
  high = shuffle<Blocks<1, true>>(even, odd);
}

}  // namespace heed::cpu::HEED_ISA
