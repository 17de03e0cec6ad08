#include "cpu/host.h"

#include <cerrno>
#include <cstdlib>

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>
#endif
#if defined(__GLIBC__) || defined(_WIN32)
#include <malloc.h>
#endif
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/syscall.h>
#endif
#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace heed::cpu {
namespace {

#ifdef __APPLE__
// Zero if this system has no such setting.
int system_setting(const char* name) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}
#endif

// The bits are read here because __builtin_cpu_supports knows only the names that its compiler does.
Features detect() {
  Features has;
#if defined(__x86_64__)
  struct Leaf {
    unsigned a = 0, b = 0, c = 0, d = 0;
    Leaf(unsigned leaf, unsigned part) { __get_cpuid_count(leaf, part, &a, &b, &c, &d); }
  };
  const auto all = [](unsigned word, auto... bits) { return ((word >> bits & 1) && ...); };
  const Leaf vendor(0, 0), basic(1, 0), extended(7, 0), later(7, 1);
  unsigned saved = 0;  // the registers that the system keeps for each thread
  if (all(basic.c, 27)) asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
#ifdef __APPLE__
  if (system_setting("hw.optional.avx512f")) saved |= 0xe0;  // macOS keeps these from their first use on
#endif
  has.avx2 = all(saved, 1, 2) && all(basic.c, 12, 28) && all(extended.b, 5);        // with FMA
  has.avx512 = has.avx2 && all(saved, 5, 6, 7) && all(extended.b, 16, 17, 30, 31);  // F, DQ, BW and VL
  has.int8_quads = has.avx512 && all(extended.c, 11);
  const bool bfloat16 = has.avx512 && extended.a >= 1 && all(later.a, 5);
  has.fast_avx512_bf16 = bfloat16 && vendor.b != signature_INTEL_ebx;
  has.amx = bfloat16 && all(extended.d, 22) && all(extended.d, 25);
#elif defined(__aarch64__) && defined(__APPLE__)
  has.int8_quads = true;
#elif defined(__aarch64__) && defined(__linux__)
  constexpr unsigned long kDotProduct = 1 << 20;
  has.int8_quads = getauxval(AT_HWCAP) & kDotProduct;
#endif
  return has;
}

}  // namespace

#ifdef _WIN32
void* reserve_host_memory(size_t bytes) { return _aligned_malloc(bytes, bytes >= kHugePage ? kHugePage : 64); }
void return_host_memory(Block block) { _aligned_free(block.data); }
void discard_pages(Block pages) { VirtualAlloc(pages.data, pages.bytes, MEM_RESET, PAGE_READWRITE); }
#else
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

void discard_pages(Block pages) {
#ifdef __APPLE__
  madvise(pages.data, pages.bytes, MADV_FREE);
#else
  madvise(pages.data, pages.bytes, MADV_DONTNEED);
#endif
}
#endif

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
#elif defined(__aarch64__)
FlushSubnormals::FlushSubnormals() {
  constexpr uint64_t kFlushToZero = 1 << 24;
  asm volatile("mrs %0, fpcr" : "=r"(saved_));
  asm volatile("msr fpcr, %0" : : "r"(saved_ | kFlushToZero) : "memory");
}
FlushSubnormals::~FlushSubnormals() { asm volatile("msr fpcr, %0" : : "r"(saved_) : "memory"); }
#else
FlushSubnormals::FlushSubnormals() {}
FlushSubnormals::~FlushSubnormals() {}
#endif

const Features& features() {
  static const Features found = detect();
  return found;
}

bool has_amx() {
#if HEED_AMX
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool granted = features().amx && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
#else
  return false;
#endif
}

int performance_cores() {
#ifdef __APPLE__
  return system_setting("hw.perflevel0.logicalcpu");
#else
  return 0;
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

#ifdef _WIN32
bool lock_file(int descriptor) {
  // The descriptor belongs to Node's own C library, so only Node can say which file it is.
  const auto find = reinterpret_cast<void*>(GetProcAddress(GetModuleHandleW(nullptr), "uv_get_osfhandle"));
  const HANDLE file = reinterpret_cast<HANDLE (*)(int)>(find)(descriptor);
  OVERLAPPED start{};
  return LockFileEx(file, LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &start) ||
         GetLastError() != ERROR_LOCK_VIOLATION;
}
#else
bool lock_file(int descriptor) { return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }
#endif

}  // namespace heed::cpu
