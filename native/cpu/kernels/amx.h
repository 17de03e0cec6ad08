// AMX, whose eight registers each hold up to 16 rows of 16 words: 0 to 3 are a square of c, 4 and 5 its rows of a, and
// 6 and 7 its columns of b. A word is two bfloat16s or four int8s. A product is bound by loading the registers.
#pragma once

#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {

// While it lives, this thread's registers are set up for squares with an even number of rows, unless that is zero.
class Amx {
 public:
  static constexpr Index kSide = 16, kSquare = 2 * kSide;

  explicit Amx(Index rows) : half_(rows / 2) {
    if (half_ > 0) configure();
  }
  ~Amx() {
    if (half_ > 0) release();
  }

  // The square of p that starts at this row and column. Its depth is a multiple of kSide. With `Bytes`, c holds int32,
  // a signed bytes and b unsigned ones.
  template <bool Bytes>
  HEED_INLINE void square(const Product<float>& p, Index row, Index column) {
    const Index c_stride = p.c.row_stride, a_stride = p.a.row_stride, b_stride = p.b.row_stride;
    float* const c = p.c.at(row, column);
    if (p.accumulate || p.bias) {
      const float* const start = p.accumulate ? c : p.bias + column;
      const Index stride = p.accumulate ? c_stride : 0;
      load<0>(start, stride), load<1>(start + kSide, stride);
      load<2>(start + half_ * stride, stride), load<3>(start + half_ * stride + kSide, stride);
    } else {
      zero<0>(), zero<1>(), zero<2>(), zero<3>();
    }
    const float *a = p.a.at(row), *b = p.b.at(column);
    for (Index k = p.depth; k > 0; k -= kSide, a += kSide, b += kSide * b_stride) {
      load<4>(a, a_stride), load<6>(b, b_stride), add<Bytes, 0, 4, 6>();
      load<7>(b + kSide, b_stride), add<Bytes, 1, 4, 7>();
      load<5>(a + half_ * a_stride, a_stride), add<Bytes, 2, 5, 6>(), add<Bytes, 3, 5, 7>();
      Index fetches = p.ahead ? 4 : 0;
      const uint64_t* const lines = p.ahead ? p.ahead->take(fetches) : nullptr;
      for (Index i = 0; i < fetches; ++i) __builtin_prefetch(reinterpret_cast<const void*>(lines[i]), 0, 2);
    }
    store<0>(c, c_stride), store<1>(c + kSide, c_stride);
    store<2>(c + half_ * c_stride, c_stride), store<3>(c + half_ * c_stride + kSide, c_stride);
  }

 private:
#if HEED_AMX && defined(__AVX512F__)
  void configure() {
    struct {
      uint8_t palette = 1, reserved[15] = {};
      uint16_t bytes[16] = {};
      uint8_t rows[16] = {};
    } config;
    for (int i = 0; i < 8; ++i) config.bytes[i] = 64, config.rows[i] = i < 6 ? half_ : kSide;
    asm volatile("ldtilecfg %0" ::"m"(config));
  }
  void release() { asm volatile("tilerelease"); }

  // Not the intrinsics, whose loads in GCC do not tell the compiler that they read memory.
  template <int R>
  HEED_INLINE void load(const float* from, Index stride) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2" ::"r"(from), "r"(4 * stride), "i"(R) : "memory");
  }
  template <int R>
  HEED_INLINE void store(float* to, Index stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)" ::"r"(to), "r"(4 * stride), "i"(R) : "memory");
  }
  template <int R>
  HEED_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(R));
  }
  template <bool Bytes, int C, int A, int B>
  HEED_INLINE void add() {
    if (Bytes) asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(C), "i"(A), "i"(B));
    if (!Bytes) asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(C), "i"(A), "i"(B));
  }
#else  // see kImitated
  void configure() {}
  void release() {}

  template <int R>
  void load(const float* from, Index stride) {
    for (Index i = 0; i < (R < 6 ? half_ : kSide); ++i) std::memcpy(registers_[R][i], from + i * stride, 64);
  }
  template <int R>
  void store(float* to, Index stride) {
    for (Index i = 0; i < half_; ++i) std::memcpy(to + i * stride, registers_[R][i], 64);
  }
  template <int R>
  void zero() {
    std::memset(registers_[R], 0, sizeof registers_[R]);
  }
  template <bool Bytes, int C, int A, int B>
  void add() {
    for (Index i = 0; i < half_; ++i) {
      for (Index k = 0; k < kSide; ++k) {
        const uint32_t a = registers_[A][i][k];
        for (Index j = 0; j < kSide; ++j) {
          const uint32_t b = registers_[B][k][j];
          uint32_t& c = registers_[C][i][j];
          for (int shift = 0; Bytes && shift < 32; shift += 8) c += int8_t(a >> shift) * uint8_t(b >> shift);
          for (int shift = 0; !Bytes && shift < 32; shift += 16) {
            c = bit_cast<uint32_t>(bit_cast<float>(c) +
                                   bit_cast<float>(a >> shift << 16) * bit_cast<float>(b >> shift << 16));
          }
        }
      }
    }
  }

  uint32_t registers_[8][kSide][kSide];
#endif
  const Index half_;
};

}  // namespace heed::cpu::HEED_ISA
