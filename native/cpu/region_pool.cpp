#include "cpu/region_pool.h"

#include <algorithm>
#include <new>

#include "cpu/host.h"

namespace heed::cpu {
namespace {

// A smaller block is used for too short a time to pay for a search, so it is cached by its size.
constexpr size_t kSmall = 32 << 10;
// Only addresses, until they are used.
constexpr size_t kRegion = 256 << 20;

bool is_small(size_t bytes) { return bytes <= kSmall || kHostCaching == MemoryPool::Caching::None; }

size_t rounded(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// The pages that hold the bytes from `begin` up to `end`.
template <class Pages>
auto pages_of(Pages& pages, size_t begin, size_t end) {
  return std::pair(pages.begin() + begin / kHugePage, pages.begin() + (end - 1) / kHugePage + 1);
}

}  // namespace

RegionPool::RegionPool() : MemoryPool(reserve_host_memory, return_host_memory, kHostCaching) {}

RegionPool::~RegionPool() {
  for (const Region& region : regions_) return_host_memory({region.data, region.bytes});
}

Block RegionPool::cut(size_t bytes, bool may_grow) {
  for (auto& [data, size, gaps, pages] : regions_) {
    const auto gap =
        std::find_if(gaps.begin(), gaps.end(), [=](auto each) { return each.second - each.first >= bytes; });
    if (gap == gaps.end()) continue;
    const size_t begin = gap->first, end = begin + rounded(bytes, 64);
    const auto [first, last] = pages_of(pages, begin, end);
    if (!may_grow && std::any_of(first, last, [](Page page) { return page.use == Use::Never; })) break;
    if (end < gap->second) gaps.emplace(end, gap->second);
    gaps.erase(gap);
    std::for_each(first, last, [](Page& page) { ++page.blocks, page.use = Use::Recent; });
    return {data + begin, end - begin};
  }
  return {};
}

Block RegionPool::reuse(size_t bytes) { return is_small(bytes) ? MemoryPool::reuse(bytes) : cut(bytes, false); }

Block RegionPool::allocate(size_t bytes) {
  if (is_small(bytes)) return MemoryPool::allocate(bytes);
  if (const Block block = cut(bytes, true); block.data) return block;
  drop_empty_regions();  // they are too small, and the new one can do their work
  for (const size_t size : {rounded(std::max(bytes, kRegion), kHugePage), rounded(bytes, kHugePage)}) {
    char* const data = static_cast<char*>(reserve_host_memory(size));
    if (!data) continue;
    regions_.push_back({data, size, {{0, size}}, std::vector<Page>(size / kHugePage)});
    return cut(bytes, true);
  }
  throw std::bad_alloc();
}

void RegionPool::release(Block block) {
  for (auto& [data, size, gaps, pages] : regions_) {
    const size_t begin = uintptr_t(block.data) - uintptr_t(data), end = begin + block.bytes;
    if (begin >= size) continue;
    const auto [first, last] = pages_of(pages, begin, end);
    std::for_each(first, last, [](Page& page) { --page.blocks, page.use = Use::Recent; });
    const auto gap = gaps.emplace(begin, end).first, next = std::next(gap);
    if (next != gaps.end() && next->first == end) gap->second = next->second, gaps.erase(next);
    if (gap != gaps.begin() && std::prev(gap)->second == begin) std::prev(gap)->second = gap->second, gaps.erase(gap);
    return;
  }
  MemoryPool::release(block);
}

size_t RegionPool::discard(Use latest) {
  size_t freed = 0;
  for (Region& region : regions_) {
    for (size_t i = 0; i < region.pages.size(); ++i) {
      auto& [blocks, use] = region.pages[i];
      if (blocks > 0 || use == Use::Never) continue;
      use = use > latest ? Use::Old : Use::Never;
      if (use == Use::Never) discard_pages({region.data + i * kHugePage, kHugePage}), freed += kHugePage;
    }
  }
  return freed;
}

void RegionPool::drop_empty_regions() {
  regions_.remove_if([](const Region& region) {
    const bool empty = std::all_of(region.pages.begin(), region.pages.end(), [](Page page) { return !page.blocks; });
    if (empty) return_host_memory({region.data, region.bytes});
    return empty;
  });
}

size_t RegionPool::clear() {
  const size_t freed = MemoryPool::clear() + discard(Use::Recent);
  drop_empty_regions();
  return freed;
}

size_t RegionPool::cached_bytes() const {
  size_t bytes = MemoryPool::cached_bytes();
  for (const Region& region : regions_) {
    for (const Page page : region.pages) bytes += page.blocks == 0 && page.use != Use::Never ? kHugePage : 0;
  }
  return bytes;
}

}  // namespace heed::cpu
