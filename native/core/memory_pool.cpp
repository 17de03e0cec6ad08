#include "core/memory_pool.h"

#include <algorithm>
#include <new>

namespace heed {

int MemoryPool::class_of(size_t bytes) {
  if (bytes <= size_of_class(0)) return 0;
  if (bytes > size_of_class(kClasses - 1)) throw std::bad_alloc();
  const int shift = 61 - __builtin_clzll(bytes - 1);  // leaves three bits: 4 to 7
  return 4 * (shift - 4) + int((bytes - 1) >> shift) - 3;
}

Block MemoryPool::reuse(size_t bytes) {
  const int best = class_of(bytes);
  for (int c = best; c < std::min(best + 2, kClasses); ++c) {
    if (free_[c].empty()) continue;
    const Block block{free_[c].back(), size_of_class(c)};
    free_[c].pop_back();
    idle_[c] = std::min(idle_[c], free_[c].size());
    cached_ -= block.bytes;
    most_lent_ = std::max(most_lent_, lent_ += block.bytes);
    return block;
  }
  return {};
}

Block MemoryPool::allocate(size_t bytes) {
  Block block = reuse(bytes);
  if (block.data) return block;
  constexpr size_t kSlack = 64 << 20;
  if (caching_ == Caching::Bounded) trim(most_lent_ + kSlack);
  block.bytes = caching_ != Caching::None ? size_of_class(class_of(bytes)) : std::max<size_t>(bytes, 1);
  block.data = reserve_(block.bytes);
  if (!block.data) {
    trim(0);
    block.data = reserve_(block.bytes);
    if (!block.data) throw std::bad_alloc();
  }
  most_lent_ = std::max(most_lent_, lent_ += block.bytes);
  return block;
}

void MemoryPool::release(Block block) {
  lent_ -= block.bytes;
  if (caching_ == Caching::None) return give_back_(block);
  free_[class_of(block.bytes)].push_back(block.data);
  cached_ += block.bytes;
}

void MemoryPool::trim(size_t keep) {
  for (int c = kClasses - 1; c >= 0 && cached_ > keep; --c) {
    for (; !free_[c].empty() && cached_ > keep; free_[c].pop_back()) {
      give_back_({free_[c].back(), size_of_class(c)});
      cached_ -= size_of_class(c);
    }
    idle_[c] = std::min(idle_[c], free_[c].size());
  }
}

size_t MemoryPool::age() {
  const size_t before = cached_;
  for (int c = 0; c < kClasses; ++c) {
    for (size_t i = 0; i < idle_[c]; ++i) give_back_({free_[c][i], size_of_class(c)});
    cached_ -= idle_[c] * size_of_class(c);
    free_[c].erase(free_[c].begin(), free_[c].begin() + idle_[c]);
    idle_[c] = free_[c].size();
  }
  most_lent_ = std::min(most_lent_, lent_ + cached_);
  return before - cached_;
}

size_t MemoryPool::clear() {
  const size_t before = cached_;
  trim(0);
  most_lent_ = lent_;
  return before;
}

}  // namespace heed
