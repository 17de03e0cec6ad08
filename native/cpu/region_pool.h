// The CPU's pool of tensors. Large blocks are cut from regions, each at the first place where it fits, and freed
// neighbours merge. So sizes that keep changing, as a shrinking batch's do, share one stretch of memory.
#pragma once

#include <cstdint>
#include <list>
#include <map>

#include "core/memory_pool.h"

namespace heed::cpu {

class RegionPool final : public MemoryPool {
 public:
  RegionPool();
  ~RegionPool() override;

  Block reuse(size_t bytes) override;
  Block allocate(size_t bytes) override;
  void release(Block block) override;
  size_t age() override { return MemoryPool::age() + discard(Use::Old); }
  size_t clear() override;
  size_t cached_bytes() const override;

 private:
  // When a huge page last held a block: not since the system got it back, before the last `age`, or since.
  enum class Use : uint8_t { Never, Old, Recent };
  struct Page {
    uint16_t blocks = 0;
    Use use = Use::Never;
  };
  struct Region {
    char* data;
    size_t bytes;
    std::map<size_t, size_t> gaps;  // where each begins and ends
    std::vector<Page> pages;
  };

  // The first gap that fits; but no block if that needs pages from the system, and `may_grow` is false.
  Block cut(size_t bytes, bool may_grow);
  // Gives back the pages that hold no block, and whose use is `latest` or earlier. Returns their bytes.
  size_t discard(Use latest);
  void drop_empty_regions();

  std::list<Region> regions_;
};

}  // namespace heed::cpu
