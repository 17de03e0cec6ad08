// What lets one header serve every compiler and instruction set.
#pragma once

#include <cstdint>
#include <cstring>

// Shared functions are always inlined: out of line, the linker could keep the AVX-512 copy for every caller.
#ifdef __CUDACC__
#define HEED_INLINE __host__ __device__ __forceinline__
#else
#define HEED_INLINE inline __attribute__((always_inline))
#endif
#define HEED_INLINE_LAMBDA __attribute__((always_inline))

namespace heed {

using Index = int64_t;

HEED_INLINE constexpr Index least(Index a, Index b) { return a < b ? a : b; }
HEED_INLINE constexpr Index most(Index a, Index b) { return a > b ? a : b; }
HEED_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
HEED_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

template <class To, class From>
HEED_INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace heed
