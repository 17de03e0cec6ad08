// What heed needs from the machine, apart from threads.
#pragma once

#include "core/memory_pool.h"
#include "core/portable.h"

// Linux lends AMX's registers on request, and a compiler that has this header comes with an assembler that knows them.
#if defined(__x86_64__) && defined(__linux__) && __has_include(<amxbf16intrin.h>)
#define HEED_AMX 1
#else
#define HEED_AMX 0
#endif

namespace heed::cpu {

constexpr size_t kHugePage = 2 << 20;

// The system's memory, for a MemoryPool to draw on. It is aligned for any vector, or if it is that large, to a huge
// page.
void* reserve_host_memory(size_t bytes);
void return_host_memory(Block block);
// Lets the system have the memory behind some whole huge pages of it, until they are next used.
void discard_pages(Block pages);
// Makes the C library hand the system what has been returned to it, of which it would keep the smaller blocks.
void return_free_pages();

// AddressSanitizer sees a block's end, and its release, only if the block is not pooled.
#ifdef __SANITIZE_ADDRESS__
constexpr MemoryPool::Caching kHostCaching = MemoryPool::Caching::None;
#else
constexpr MemoryPool::Caching kHostCaching = MemoryPool::Caching::Bounded;
#endif

MemoryPool& workspace_pool();

// Uninitialised working memory for the length of a block of code, from a pool of the calling thread's own.
class Workspace {
 public:
  explicit Workspace(Index bytes);
  Workspace(const Workspace&) = delete;
  ~Workspace();
  HEED_INLINE void* data() const { return block_.data; }

 private:
  Block block_;
};

// While it lives, this thread rounds subnormal results to zero. Tiny probabilities and decayed moments produce them in
// bulk, and some processors take a hundred cycles over each.
class FlushSubnormals {
 public:
  FlushSubnormals();
  ~FlushSubnormals();

 private:
  [[maybe_unused]] uint64_t saved_ = 0;
};

// What this processor can run.
struct Features {
  bool avx2 = false, avx512 = false;
  // AVX512-BF16, where it beats float32. Intel's does half the work of its float32 multiply-adds in the same time.
  bool fast_avx512_bf16 = false;
  // Four products of int8 in each lane: AVX-512's VNNI, or Arm's sdot.
  bool int8_quads = false;
  bool amx = false;  // the system may still refuse it: ask has_amx()
};
const Features& features();

// Whether AMX multiplies bfloat16 and int8 here. The first call asks the system to let this process use it.
bool has_amx();

// The size of one core's level-2 cache.
Index l2_bytes();

// How many of a Mac's cores are not efficiency cores, for which every kernel would wait. Zero on other machines.
int performance_cores();

// Locks a file that Node has open until it is closed, where the file system has locks. False if another has the lock.
bool lock_file(int descriptor);

}  // namespace heed::cpu
