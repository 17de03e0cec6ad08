// Counter-based random numbers: Philox4x32-10 (Salmon et al., 2011). Every draw is a pure function of the seed, the
// call and the element, so dropout stores no mask and no result depends on how work is shared between threads.
#pragma once

#include <math.h>

#include "core/portable.h"

namespace heed {

// One call's share of the generator.
struct Stream {
  uint64_t seed;
  uint64_t call;  // below 2^48
  // In a recording: device memory with the seed of this replay, and the number from which its calls are counted.
  const uint64_t* origin = nullptr;

  // The same stream with nothing left to look up. A kernel that draws often asks once.
  HEED_INLINE Stream resolved() const { return origin ? Stream{origin[0], origin[1] + call} : *this; }
};

HEED_INLINE void multiply_wide(uint32_t a, uint32_t b, uint32_t& high, uint32_t& low) {
#ifdef __CUDA_ARCH__
  // One instruction, where nvcc would multiply again for the low half.
  asm("{ .reg .b64 t; mul.wide.u32 t, %2, %3; mov.b64 {%0, %1}, t; }" : "=r"(low), "=r"(high) : "r"(a), "r"(b));
#else
  high = uint32_t(uint64_t(a) * b >> 32);
  low = a * b;
#endif
}

// Fills `words` for one position, given as two 32-bit numbers and a 16-bit one. W is uint32_t or a vector of them.
template <class W>
HEED_INLINE void philox(Stream stream, W first, W second, W third, W (&words)[4]) {
  stream = stream.resolved();
  W a = first, b = second, c = W(uint32_t(stream.call)), d = third ^ W(uint32_t(stream.call >> 32 << 16));
  uint32_t key0 = uint32_t(stream.seed), key1 = uint32_t(stream.seed >> 32);
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    W high0, low0, high1, low1;
    multiply_wide(a, 0xD2511F53, high0, low0);
    multiply_wide(c, 0xCD9E8D57, high1, low1);
    a = high1 ^ (b ^ W(key0));
    c = high0 ^ (d ^ W(key1));
    b = low1;
    d = low0;
  }
  words[0] = a, words[1] = b, words[2] = c, words[3] = d;
}

// Elements 2i and 2i + 1 of `rand` or `randn` come from the first two words of draw i: uniform with 24 bits, which
// float32 holds exactly, so that none rounds up to 1; or normal, by Box and Muller's method.
template <class T>
HEED_INLINE void random_pair(uint32_t first, uint32_t second, bool normal, T* pair) {
  const double u = (first >> 8) * 0x1p-24, v = (second >> 8) * 0x1p-24;
  const double radius = normal ? ::sqrt(-2 * ::log(1 - u)) : 0;
  pair[0] = T(normal ? radius * ::cos(2 * M_PI * v) : u);
  pair[1] = T(normal ? radius * ::sin(2 * M_PI * v) : v);
}

// Elements 2i and 2i + 1 of `randint` take two words of draw i each, as a fraction of the range. That is so fine that
// no number is likelier than another by more than one part in 2³².
HEED_INLINE int32_t random_whole(uint32_t first, uint32_t second, Index low, Index high) {
  const uint64_t range = high - low;
  return int32_t(low + Index((first * range + (second * range >> 32)) >> 32));
}

// Dropout sees a tensor as rows of its last axis and spends 16 bits on an element. A row is cut into groups of 32
// columns, and a group takes four draws, at (4 · group + t, low half of row, high half of row) for t = 0 to 3. Word w
// of draw t serves columns 8w + 2t and 8w + 2t + 1, low half first: the columns that one thread holds of four
// neighbouring tensor-core fragments.
struct DropoutMask {
  static constexpr int kGroup = 32;

  double probability;
  Stream stream;

  HEED_INLINE explicit operator bool() const { return probability > 0; }
  // An element is kept if its bits reach the threshold, and is then multiplied by the scale.
  HEED_INLINE int32_t threshold() const { return int32_t(probability * 65536 + 0.5); }
  HEED_INLINE double scale() const { return probability < 1 ? 1 / (1 - probability) : 0; }
};

}  // namespace heed
