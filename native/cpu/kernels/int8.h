// Rounding a row to int8, and the two ways of multiplying such rows. Both give the exact sum of the products.
//
// Activations have outliers, beside which the other values would round to little. So each group of 64 values is first
// mixed by an orthogonal matrix, which spreads an outlier over them all at an eighth of its size. Both operands are
// mixed alike, and their product is unchanged.
#pragma once

#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

using Whole = Vec<int32_t>;

// A weight is stored with this added, as an unsigned byte, since VNNI wants one operand so.
constexpr int32_t kWeightOffset = 128;

// Word l of a rounded group holds its values l, l + 16, l + 32 and l + 48, so that no byte changes lanes.
constexpr int kGroup = PackedMatrix::kGroup, kGroupVectors = kGroup / kLanes<float>, kGroupWords = kGroup / 4;
using Group = Vec<float>[kGroupVectors];

// Multiplies by Hadamard's matrix, a butterfly at a time.
template <int Distance = 1>
HEED_INLINE void hadamard(Group& x) {
  constexpr int L = kLanes<float>, kApart = Distance / L;
  const Vec<float> signs = select((lane_numbers<int32_t>().raw & Distance) == 0, Vec<float>(1.f), -1.f);
#pragma GCC unroll 16
  for (int i = 0; i < kGroupVectors; ++i) {
    if constexpr (kApart == 0) {
      x[i] = x[i] * signs + shuffle<Across<Distance>>(x[i], x[i]);
    } else if (!(i & kApart)) {
      const Vec<float> a = x[i], b = x[i + kApart];
      x[i] = a + b, x[i + kApart] = a - b;
    }
  }
  if constexpr (2 * Distance < kGroup) hadamard<2 * Distance>(x);
}

// What vector i of a group is multiplied by first. The signs are haphazard, or a mean would become an outlier.
HEED_INLINE Vec<float> scrambler(int i) {
  const auto k = lane_numbers<int32_t>().raw + i * kLanes<float>;
  return select((k * k * k % 67 & 1) == 0, Vec<float>(0.125f), -0.125f);
}

// A block of a row is `scale` times its bytes. `start` is what kWeightOffset will add to a sum, negated.
struct BlockScale {
  float scale;
  int32_t start;
};

// Mixes n values, with zeros up to a whole group, and rounds them so that the largest becomes ±127. The scale of a
// block that holds NaN or an infinity is NaN.
HEED_INLINE BlockScale quantise(int32_t* to, const float* x, Index n) {
  constexpr int L = kLanes<float>;
  Group mixed[PackedMatrix::kLargestBlock / kGroup];
  const Index groups = ceil_div(n, kGroup);
  Whole top = 0, sum = 0;
  alignas(64) float padded[kGroup];
  for (Index g = 0; g < groups; ++g, x += kGroup, n -= kGroup) {
    Group group;
    if (n < kGroup) clear(padded, kGroup), std::memcpy(padded, x, n * sizeof *x), x = padded;
#pragma GCC unroll 16
    for (int i = 0; i < kGroupVectors; ++i) group[i] = load(x + i * L) * scrambler(i);
    hadamard(group);
    // The bits of magnitudes are ordered as they are, with NaN above all.
#pragma GCC unroll 16
    for (int i = 0; i < kGroupVectors; ++i) mixed[g][i] = group[i], top = max(top, Whole(bits_of(abs(group[i]))));
  }
  const float largest = bit_cast<float>(max_of(top));
  const Vec<float> inverse = largest >= 0x1p-100f && largest < kInfinity<float> ? 127 / largest : 0;
  for (Index g = 0; g < groups; ++g) {
#pragma GCC unroll 4
    for (int i = 0; i < kGroupVectors / 4; ++i, to += L) {
      Words word = 0u;
#pragma GCC unroll 4
      for (int byte = 0; byte < 4; ++byte) {
        // Adding this rounds to a whole number, and leaves it in the lowest bits.
        const Whole rounded = bits_of(mixed[g][i + byte * kGroupVectors / 4] * inverse + 0x1.8p23f);
        sum += rounded, word.raw |= (Words::Raw(rounded.raw) & 0xff) << 8 * byte;
      }
      store<int32_t>(to, Whole::Raw(word.raw));
    }
  }
  // The sum wraps, and the bits of what was added to a whole group wrap to zero in the product.
  return {largest * (1.f / 127) + (largest - largest), sum_of(sum) * -kWeightOffset};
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
