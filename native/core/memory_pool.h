// Keeps freed blocks for reuse, so that a training step asks the system for nothing and touches no fresh page.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

namespace heed {

struct Block {
  void* data = nullptr;
  size_t bytes = 0;  // at least what was asked for
};

// Not thread-safe: each JavaScript thread and each worker has its own.
class MemoryPool {
 public:
  using Reserve = std::function<void*(size_t bytes)>;  // null on failure
  using Return = std::function<void(Block block)>;

  enum class Caching {
    Bounded,  // sizes that a program has outgrown do not pile up: the cache stays within the most that was ever in use
    Unbounded,  // for a GPU, where giving a block back means waiting: only when memory has run out
    None,       // every block has its exact size and goes straight back, so that a checker sees its bounds
  };

  MemoryPool(Reserve reserve, Return give_back, Caching caching = Caching::Bounded)
      : reserve_(reserve), give_back_(give_back), caching_(caching) {}
  MemoryPool(const MemoryPool&) = delete;
  virtual ~MemoryPool() { trim(0); }

  // A cached block that fits, or one with no data.
  virtual Block reuse(size_t bytes);
  // The same, but grows the pool if it must. Throws std::bad_alloc.
  virtual Block allocate(size_t bytes);
  virtual void release(Block block);
  // Gives cached blocks back to the system, largest first, until at most `keep` bytes are left.
  void trim(size_t keep);
  // Gives back the blocks that have lain unused since the last call; and all of them. Each returns their bytes.
  virtual size_t age();
  virtual size_t clear();
  virtual size_t cached_bytes() const { return cached_; }

 private:
  // Four sizes between one power of two and the next, so that batches of nearly one size share their blocks.
  static constexpr int kClasses = 4 * 48;
  static constexpr size_t size_of_class(int c) { return size_t(4 + c % 4) << (4 + c / 4); }
  static int class_of(size_t bytes);

  Reserve reserve_;
  Return give_back_;
  Caching caching_;
  std::vector<void*> free_[kClasses];
  size_t idle_[kClasses] = {};  // how many at the start of each list have not been lent since `age`
  size_t cached_ = 0, lent_ = 0, most_lent_ = 0;
};

}  // namespace heed
