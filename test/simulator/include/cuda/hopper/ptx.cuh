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
using simulator::stmatrix;
using simulator::store_shared;
using simulator::tma_load;
using simulator::tma_store_commit;
using simulator::wgmma_commit;
using simulator::wgmma_fence;

template <int Registers>
void shrink_registers() {
  simulator::set_registers(Registers, false);
}
template <int Registers>
void grow_registers() {
  simulator::set_registers(Registers, true);
}

inline void tma_store(const CUtensorMap& map, uint32_t from, int x, int y) {
  simulator::tma_store(map, from, x, y, false);
}
inline void tma_add(const CUtensorMap& map, uint32_t from, int x, int y) {
  simulator::tma_store(map, from, x, y, true);
}
template <int Pending>
void tma_store_wait_read() {
  simulator::tma_store_wait_read(Pending);
}

template <bool TransposedA, bool TransposedB>
void wgmma(float (&d)[128], uint64_t a, uint64_t b, bool accumulate) {
  simulator::wgmma({d, 256, a, b, TransposedA, TransposedB, accumulate});
}
template <int Pending>
void wgmma_wait() {
  simulator::wgmma_wait(Pending);
}
inline void pin(float (&)[128]) {}

}  // namespace heed::cuda
