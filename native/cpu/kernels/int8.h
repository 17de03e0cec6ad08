// Rounding a row to int8, and the two ways of multiplying such rows. Both give the exact sum of the products.
#pragma once

#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

using Whole = Vec<int32_t>;

// A weight is stored with this added, as an unsigned byte, since VNNI wants one operand so.
constexpr int32_t kWeightOffset = 128;

// A block of a row is `scale` times its bytes, which add up to `sum`.
struct BlockScale {
  float scale;
  int32_t sum;
};

HEED_INLINE void store_bytes(int8_t* to, Whole v) {
#if defined(__AVX512F__)
  const auto bytes = _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(v.raw));
#else
  typedef int8_t Bytes __attribute__((vector_size(kVectorBytes / 4)));
  const auto bytes = __builtin_convertvector(v.raw, Bytes);
#endif
  std::memcpy(to, &bytes, sizeof bytes);
}

// Rounds n values so that the largest becomes ±127, and writes whole vectors: zeros follow the last. The scale of a
// block that holds NaN or an infinity is NaN.
template <class S>
HEED_INLINE BlockScale quantise(int8_t* to, const S* x, Index n) {
  using Real = Vec<float>;
  // The bits of magnitudes are ordered as they are, with NaN above all.
  Whole top = 0, sum = 0;
  along<float>(n, [&](auto at) HEED_INLINE_LAMBDA { top = max(top, Whole(bits_of(abs(at(x))))); });
  const float largest = bit_cast<float>(max_of(top));
  const bool usable = largest >= 0x1p-100f && largest < kInfinity<float>;
  const Real inverse = usable ? 127 / largest : 0;
  along<float>(n, [&](auto at) HEED_INLINE_LAMBDA {
    // Adding this rounds to a whole number, and leaves it in the lowest bits.
    const Whole rounded = Whole(bits_of(at(x) * inverse + 0x1.8p23f)) - bit_cast<int32_t>(0x1.8p23f);
    sum += rounded;
    store_bytes(to + at.index, rounded);
  });
  return {largest * (1.f / 127) + (largest - largest), sum_of(sum)};
}

// Whether this build has add_quads, which the processor may still lack, and whether that takes w with no offset.
#if defined(__AVX512F__)
constexpr bool kQuads = true, kSignedQuads = false;
#elif defined(__aarch64__) && HEED_VECTOR_BYTES == 16
constexpr bool kQuads = true, kSignedQuads = true;
#else
constexpr bool kQuads = false, kSignedQuads = false;
#endif

// sum += a · w, for four bytes of each in each lane. Intrinsics would let the compiler use these anywhere in the file.
HEED_INLINE void add_quads(Whole& sum, [[maybe_unused]] Whole a, [[maybe_unused]] Whole w) {
  Whole::Raw raw = sum.raw;
#if defined(__AVX512F__)
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(w.raw), "v"(a.raw));
#elif defined(__aarch64__) && HEED_VECTOR_BYTES == 16
  asm(
#ifndef __ARM_FEATURE_DOTPROD
      ".arch armv8.2-a+dotprod\n\t"
#endif
      "sdot %0.4s, %1.16b, %2.16b"
      : "+w"(raw)
      : "w"(w.raw), "w"(a.raw));
#endif
  sum.raw = raw;
}

// Without those, bytes are multiplied as 16-bit pairs, the even ones and then the odd. vpmaddubsw would saturate.
template <bool Odd>
HEED_INLINE Whole unsigned_pairs(Whole w) {
  typedef uint16_t Shorts __attribute__((vector_size(kVectorBytes)));
  return Whole::Raw(Odd ? Shorts(w.raw) >> 8 : Shorts(w.raw) & 0xff);
}

template <bool Odd>
HEED_INLINE Whole signed_pairs(Whole a) {
  typedef int16_t Shorts __attribute__((vector_size(kVectorBytes)));
  return Whole::Raw(Shorts(Native<uint32_t>::Type(a.raw) << (Odd ? 0 : 8)) >> 8);
}

// sum += a · w, for two signed 16-bit numbers in each lane.
HEED_INLINE void add_pairs(Whole& sum, Whole a, Whole w) {
#if defined(__AVX512F__)
  sum += Whole::Raw(_mm512_madd_epi16(__m512i(a.raw), __m512i(w.raw)));
#elif defined(__AVX2__)
  sum += Whole::Raw(_mm256_madd_epi16(__m256i(a.raw), __m256i(w.raw)));
#else
  sum += (Whole::Raw(Native<uint32_t>::Type(a.raw) << 16) >> 16) * (w.raw & 0xffff) + (a.raw >> 16) * (w.raw >> 16);
#endif
}

}  // namespace heed::cpu::HEED_ISA
