// One wrapper for each sm_90a instruction. The simulator stands in for this file.
#pragma once

#include <cuda.h>  // for its types: nothing links against the driver

#include "cuda/ptx.cuh"

// Kernels that use these are left out for other architectures, and never launched there.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HEED_HOPPER 0
#else
#define HEED_HOPPER 1
#endif

namespace heed::cuda {

// Sets the registers of each thread of a warpgroup. Growing waits until another warpgroup has shrunk.
template <int Registers>
HEED_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
HEED_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// True in one lane of a whole warp. Unlike a test of the lane, it lets the compiler keep to the uniform registers.
HEED_DEVICE bool elected() {
  uint32_t leads;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(leads));
  return leads;
}

// For each of two bfloat16, all ones if it is above zero or NaN, and otherwise zeros.
HEED_DEVICE uint32_t above_zero(uint32_t pair) {
  uint32_t mask;
  asm("set.gtu.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(pair), "r"(0));
  return mask;
}

// The inverse of ldmatrix.
template <bool Transposed = false>
HEED_DEVICE void stmatrix(uint32_t row, const uint32_t (&r)[4]) {
  if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(r[0]), "r"(r[1]),
                 "r"(r[2]), "r"(r[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row), "r"(r[0]), "r"(r[1]),
                 "r"(r[2]), "r"(r[3])
                 : "memory");
  }
}
HEED_DEVICE void store_shared(uint32_t to, float x, float y) {
  asm volatile("st.shared.v2.f32 [%0], {%1,%2};" ::"r"(to), "f"(x), "f"(y) : "memory");
}
HEED_DEVICE void store_shared(uint32_t to, float x, float y, float z, float w) {
  asm volatile("st.shared.v4.f32 [%0], {%1,%2,%3,%4};" ::"r"(to), "f"(x), "f"(y), "f"(z), "f"(w) : "memory");
}
// Lets TMA and wgmma see this thread's writes to shared memory. It comes before the barrier that hands them over.
HEED_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
// Orders this thread's TMA after the writes to global memory that it has seen.
HEED_DEVICE void fence_proxy_async_global() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

// An mbarrier is 8 bytes of shared memory. Its phase ends when no arrival and no expected byte is outstanding.
HEED_DEVICE void mbarrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}
HEED_DEVICE void mbarrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}
HEED_DEVICE void mbarrier_arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
// Waits while the phase in progress has this parity, so 1 passes a fresh barrier.
HEED_DEVICE void mbarrier_wait(uint32_t barrier, int parity) {
  for (uint32_t done = 0; !done;) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(barrier), "r"(parity)
                 : "memory");
  }
}

// One thread moves the box whose first element is at column x of row y. `map` is a __grid_constant__ parameter.
HEED_DEVICE void tma_load(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3,%4}], [%2];" ::"r"(
          to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y)
      : "memory");
}
HEED_DEVICE void tma_store(const CUtensorMap& map, uint32_t from, int x, int y) {
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2,%3}], [%1];" ::"l"(&map), "r"(from),
               "r"(x), "r"(y)
               : "memory");
}
// The same two for a stack of matrices, where z and w say which.
HEED_DEVICE void tma_load(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y, int z, int w) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%3,%4,%5,%6}], [%2];" ::"r"(to),
      "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
      : "memory");
}
HEED_DEVICE void tma_store(const CUtensorMap& map, uint32_t from, int x, int y, int z, int w) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%2,%3,%4,%5}], [%1];" ::"l"(&map),
               "r"(from), "r"(x), "r"(y), "r"(z), "r"(w)
               : "memory");
}
// A store that adds atomically, in the map's type.
HEED_DEVICE void tma_add(const CUtensorMap& map, uint32_t from, int x, int y) {
  asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {%2,%3}], [%1];" ::"l"(&map),
               "r"(from), "r"(x), "r"(y)
               : "memory");
}
HEED_DEVICE void tma_store_commit() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }
// Returns once all but this thread's newest `Pending` groups of stores have read their shared memory.
template <int Pending>
HEED_DEVICE void tma_store_wait_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// Comes before the first wgmma, and again once other code has touched its registers.
HEED_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
HEED_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
// Returns once all but the newest `Pending` groups are done with their registers and shared memory.
template <int Pending>
HEED_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}
// Emits nothing, but keeps the compiler from moving uses of d across a neighbouring wgmma_wait.
template <int Count>
HEED_DEVICE void pin(float (&d)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// wgmma<TransposedA, TransposedB>(d, a, b, accumulate) starts d[64 × N] = a[64 × 16] · b[16 × N], added to the old d if
// `accumulate`, by a whole warpgroup. N is twice the length of d: 64, 128, 192 or 256. a and b are descriptors of
// shared memory, and an operand is transposed if its contiguous index is not k. wgmma<TransposedB>(d, a, b, accumulate)
// takes a from registers, as mma does. They must not change until the wait.
// clang-format off
#define HEED_WGMMA(N, NAMES, SUMS, i0, i1, i2, i3, i4, i5, i6)                                                      \
  template <bool TransposedA, bool TransposedB>                                                                     \
  HEED_DEVICE void wgmma(float (&d)[N / 2], uint64_t a, uint64_t b, bool accumulate) {                              \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #i2 ", 0; wgmma.mma_async.sync.aligned.m64n" #N                 \
                 "k16.f32.bf16.bf16 {" NAMES "}, %" #i0 ", %" #i1 ", p, 1, 1, %" #i3 ", %" #i4 "; }"                \
                 : SUMS : "l"(a), "l"(b), "r"(int(accumulate)), "n"(int(TransposedA)), "n"(int(TransposedB)));      \
  }                                                                                                                 \
  template <bool TransposedB>                                                                                       \
  HEED_DEVICE void wgmma(float (&d)[N / 2], const uint32_t (&a)[4], uint64_t b, bool accumulate) {                  \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #i5 ", 0; wgmma.mma_async.sync.aligned.m64n" #N                 \
                 "k16.f32.bf16.bf16 {" NAMES "}, {%" #i0 ",%" #i1 ",%" #i2 ",%" #i3 "}, %" #i4 ", p, 1, 1, %" #i6 "; }" \
                 : SUMS : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int(accumulate)),                 \
                          "n"(int(TransposedB)));                                                                   \
  }
#define HEED_FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define HEED_SIXTEEN(i) HEED_FOUR(i), HEED_FOUR(i + 4), HEED_FOUR(i + 8), HEED_FOUR(i + 12)
#define HEED_SUMS_32 HEED_SIXTEEN(0), HEED_SIXTEEN(16)
#define HEED_SUMS_64 HEED_SUMS_32, HEED_SIXTEEN(32), HEED_SIXTEEN(48)
#define HEED_SUMS_96 HEED_SUMS_64, HEED_SIXTEEN(64), HEED_SIXTEEN(80)
#define HEED_SUMS_128 HEED_SUMS_96, HEED_SIXTEEN(96), HEED_SIXTEEN(112)
#define HEED_TEN(t) "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define HEED_THIRTY HEED_TEN() HEED_TEN(1) HEED_TEN(2)
#define HEED_SIXTY HEED_THIRTY HEED_TEN(3) HEED_TEN(4) HEED_TEN(5)
#define HEED_NINETY HEED_SIXTY HEED_TEN(6) HEED_TEN(7) HEED_TEN(8)
HEED_WGMMA(64, HEED_THIRTY "%30,%31", HEED_SUMS_32, 32, 33, 34, 35, 36, 37, 38)
HEED_WGMMA(128, HEED_SIXTY "%60,%61,%62,%63", HEED_SUMS_64, 64, 65, 66, 67, 68, 69, 70)
HEED_WGMMA(192, HEED_NINETY "%90,%91,%92,%93,%94,%95", HEED_SUMS_96, 96, 97, 98, 99, 100, 101, 102)
HEED_WGMMA(256, HEED_NINETY HEED_TEN(9) HEED_TEN(10) HEED_TEN(11) "%120,%121,%122,%123,%124,%125,%126,%127",
           HEED_SUMS_128, 128, 129, 130, 131, 132, 133, 134)
// clang-format on

}  // namespace heed::cuda
