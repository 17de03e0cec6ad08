// The asynchronous copies, cp.async and TMA, and the mbarriers that TMA reports to.
#include <cstring>

#include "instructions.h"

namespace simulator {
namespace {

struct Copy {
  char* to;
  const void* from;
  int bytes;
};

struct Store {
  CUtensorMap map;
  uint32_t from;
  int x, y;
  bool add;
};

struct Mbarrier {
  int arrivals, pending, bytes = 0, phase = 0;
  Waiters waiters = {};

  void settle() {
    expect(pending >= 0, "more arrivals at an mbarrier than it expects");
    if (pending > 0 || bytes != 0) return;
    ++phase, pending = arrivals;
    wake(waiters);
  }
};

struct State : BlockState {
  std::map<int, Groups<Copy>> copies;  // by thread
  std::map<int, Groups<Store>> stores;
  std::map<uint32_t, Mbarrier> mbarriers;  // by address
  uint32_t unfenced[32];                   // for each warp, the lanes whose writes TMA cannot see yet

  void started() override {
    copies.clear(), stores.clear(), mbarriers.clear();
    std::memset(unfenced, 0, sizeof unfenced);
  }
  void ended() override {
    for (const auto& [thread, groups] : copies) expect(groups.idle(), "the block ended with a cp.async in flight");
    for (const auto& [thread, groups] : stores) expect(groups.idle(), "the block ended with a TMA store in flight");
  }
} state;

Mbarrier& mbarrier_at(uint32_t address) {
  const auto found = state.mbarriers.find(address);
  expect(found != state.mbarriers.end(), "an mbarrier was used before it was initialised");
  return found->second;
}

// Calls visit(shared, global) for each element of a box. `global` is null outside the tensor's rows and `columns`.
template <class Visit>
void each_in_box(const CUtensorMap& map, uint32_t address, int x, int y, uint64_t columns, Visit visit) {
  const int size = map.element_bytes;
  shared_at(address, 128 * map.box[1], 128);
  for (uint32_t j = 0; j < map.box[1]; ++j) {
    const uint64_t row = int64_t(y) + j;
    if (row < map.extents[1]) expect_global(map.base + row * map.pitch, columns * size, 16);
    for (uint32_t i = 0; i < map.box[0]; ++i) {
      const uint64_t column = int64_t(x) + i;
      char* const global =
          row < map.extents[1] && column < columns ? map.base + row * map.pitch + column * size : nullptr;
      visit(shared_at(swizzle_128(address + 128 * j + i * size), size, size), global);
    }
  }
}

}  // namespace

void cp_async(uint32_t to, const void* from, int bytes) {
  expect(bytes >= 0 && bytes <= 16, "cp.async reads at most 16 bytes");
  expect_global(from, bytes, 16);
  poison(shared_at(to, 16, 16), 16);
  state.copies[thread_number()].open.push_back({shared_at(to, 16, 16), from, bytes});
}

void cp_async_commit() { state.copies[thread_number()].commit(); }

void cp_async_wait(int pending) {
  state.copies[thread_number()].wait(pending, [](const Copy& copy) {
    std::memset(copy.to, 0, 16);
    std::memcpy(copy.to, copy.from, copy.bytes);
  });
}

void mbarrier_init(uint32_t barrier, int arrivals) {
  shared_at(barrier, 8, 8);
  state.mbarriers[barrier] = {arrivals, arrivals};
  note_shared_write();
}

void mbarrier_arrive(uint32_t barrier) { mbarrier_arrive_expecting(barrier, 0); }

void mbarrier_arrive_expecting(uint32_t barrier, int bytes) {
  Mbarrier& it = mbarrier_at(barrier);
  it.bytes += bytes, --it.pending;
  it.settle();
}

void mbarrier_wait(uint32_t barrier, int parity) {
  for (Mbarrier& it = mbarrier_at(barrier); it.phase % 2 == parity;) sleep_on(it.waiters);
}

void tma_load(uint32_t to, const CUtensorMap& map, uint32_t barrier, int x, int y) {
  expect_hopper();
  poison(shared_at(to, 128 * map.box[1], 128), 128 * map.box[1]);
  when_stuck([=] {
    each_in_box(map, to, x, y, map.extents[0], [&](char* shared, const char* global) {
      global ? std::memcpy(shared, global, map.element_bytes) : std::memset(shared, 0, map.element_bytes);
    });
    Mbarrier& it = mbarrier_at(barrier);
    it.bytes -= map.box[0] * map.box[1] * map.element_bytes;
    it.settle();
  });
}

void tma_store(const CUtensorMap& map, uint32_t from, int x, int y, bool add) {
  expect_hopper();
  expect(!add || map.element_bytes == 4, "only float32 is modelled for a TMA addition");
  expect(state.unfenced[thread_number() / 32] == 0, "a TMA store follows writes with no fence.proxy.async");
  state.stores[thread_number()].open.push_back({map, from, x, y, add});
}

void tma_store_commit() { state.stores[thread_number()].commit(); }

void tma_store_wait_read(int pending) {
  state.stores[thread_number()].wait(pending, [](const Store& store) {
    // The chip clips a row only at a multiple of 16 bytes.
    const int size = store.map.element_bytes, chunk = 16 / size;
    const uint64_t columns = (store.map.extents[0] + chunk - 1) / chunk * chunk;
    each_in_box(store.map, store.from, store.x, store.y, columns, [&](const char* shared, char* global) {
      if (global && store.add) *reinterpret_cast<float*>(global) += *reinterpret_cast<const float*>(shared);
      if (global && !store.add) std::memcpy(global, shared, size);
    });
  });
}

void store_shared(uint32_t to, float x, float y) {
  const float pair[] = {x, y};
  std::memcpy(shared_at(to, 8, 8), pair, 8);
  note_shared_write();
}

void note_shared_write() { state.unfenced[thread_number() / 32] |= 1u << thread_number() % 32; }

void fence_proxy_async() { state.unfenced[thread_number() / 32] &= ~(1u << thread_number() % 32); }

}  // namespace simulator

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* base,
                                const cuuint64_t* extents, const cuuint64_t* pitches, const cuuint32_t* box,
                                const cuuint32_t* steps, CUtensorMapInterleave, CUtensorMapSwizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
  const int size = type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 ? 4 : 2;
  bool valid = rank == 2 && reinterpret_cast<uintptr_t>(base) % 16 == 0 && pitches[0] % 16 == 0 &&
               pitches[0] < 1ull << 40 && box[0] * size % 16 == 0 && box[0] * size <= 128;
  for (int d = 0; d < 2; ++d)
    valid &= extents[d] > 0 && extents[d] <= 1ull << 32 && box[d] > 0 && box[d] <= 256 && steps[d] == 1;
  *map = {static_cast<char*>(base), size, {extents[0], extents[1]}, pitches[0], {box[0], box[1]}};
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
