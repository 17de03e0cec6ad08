// Stands in for native/cuda/hopper/ptx.cuh.
#pragma once

#include <cuda.h>

#include "cuda/ptx.cuh"

#define HEED_HOPPER 1

namespace heed::cuda {

using simulator::fence_proxy_async;
using simulator::mbarrier_arrive;
using simulator::mbarrier_arrive_expecting;
using simulator::mbarrier_init;
using simulator::mbarrier_wait;
using simulator::store_shared;
using simulator::tma_store_commit;
using simulator::wgmma_commit;
using simulator::wgmma_fence;

inline void fence_proxy_async_global() { simulator::expect_hopper(); }

inline uint32_t above_zero(uint32_t pair) {
  simulator::expect_hopper();
  const auto mask = [](uint16_t bits) { return convert<float>(BFloat16{bits}) <= 0 ? 0 : 0xffffu; };
  return mask(uint16_t(pair)) | mask(uint16_t(pair >> 16)) << 16;
}

template <int Registers>
void shrink_registers() {
  simulator::set_registers(Registers, false);
}
template <int Registers>
void grow_registers() {
  simulator::set_registers(Registers, true);
}

// The chip may elect any lane, so here it is not the first.
inline bool elected() { return __syncwarp(), simulator::thread_number() % 32 == 5; }

template <bool Transposed = false>
void stmatrix(uint32_t row, const uint32_t (&r)[4]) {
  simulator::stmatrix(row, r, Transposed);
}

inline void tma_load(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y) {
  simulator::tma_load({map, to, 2, {x, y}}, barrier);
}
inline void tma_load(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y, int z, int w) {
  simulator::tma_load({map, to, 4, {x, y, z, w}}, barrier);
}
inline void tma_store(const CUtensorMap& map, uint32_t from, int x, int y) {
  simulator::tma_store({map, from, 2, {x, y}}, false);
}
inline void tma_store(const CUtensorMap& map, uint32_t from, int x, int y, int z, int w) {
  simulator::tma_store({map, from, 4, {x, y, z, w}}, false);
}
inline void tma_add(const CUtensorMap& map, uint32_t from, int x, int y) {
  simulator::tma_store({map, from, 2, {x, y}}, true);
}
template <int Pending>
void tma_store_wait_read() {
  simulator::tma_store_wait_read(Pending);
}

template <bool TransposedA, bool TransposedB, int Count>
void wgmma(float (&d)[Count], uint64_t a, uint64_t b, bool accumulate) {
  static_assert(Count % 32 == 0 && Count <= 128);
  simulator::wgmma({d, 2 * Count, nullptr, a, b, TransposedA, TransposedB, accumulate});
}
template <bool TransposedB, int Count>
void wgmma(float (&d)[Count], const uint32_t (&a)[4], uint64_t b, bool accumulate) {
  static_assert(Count % 32 == 0 && Count <= 128);
  simulator::wgmma({d, 2 * Count, a, 0, b, false, TransposedB, accumulate});
}
template <int Pending>
void wgmma_wait() {
  simulator::wgmma_wait(Pending);
}
template <int Count>
void pin(float (&)[Count]) {}

}  // namespace heed::cuda
