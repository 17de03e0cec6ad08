#include "cpu/host.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif
#if HEED_AMX
#include <cpuid.h>
#include <sys/syscall.h>
#endif

namespace heed::cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;

}  // namespace

void* reserve_host_memory(size_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, bytes >= kHugePage ? kHugePage : 64, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  // A product walks down columns, which with small pages misses the TLB on every row.
  if (bytes >= kHugePage) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

void return_host_memory(Block block) { std::free(block.data); }

void return_free_pages() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

MemoryPool& workspace_pool() {
  thread_local MemoryPool pool(reserve_host_memory, return_host_memory, kHostCaching);
  return pool;
}

Workspace::Workspace(Index bytes) : block_(workspace_pool().allocate(bytes)) {}
Workspace::~Workspace() { workspace_pool().release(block_); }

#if defined(__x86_64__)
FlushSubnormals::FlushSubnormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON); }
FlushSubnormals::~FlushSubnormals() { _mm_setcsr(saved_); }
#else
FlushSubnormals::FlushSubnormals() {}
FlushSubnormals::~FlushSubnormals() {}
#endif

bool has_fast_avx512_bf16() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16") && !__builtin_cpu_is("intel");
#else
  return false;
#endif
}

bool has_vnni() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

bool has_amx() {
#if HEED_AMX
  constexpr int kRequestPermission = 0x1023, kTileData = 18, kAmxBf16 = 1 << 22;
  static const bool granted = [] {
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx512bf16") && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && edx & kAmxBf16 &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  }();
  return granted;
#else
  return false;
#endif
}

Index l2_bytes() {
  constexpr Index kUsual = 512 << 10;
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const Index reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (reported > 0) return most(256 << 10, least(reported, 2 << 20));
#endif
  return kUsual;
}

}  // namespace heed::cpu
