// The processor's peak: multiply-adds on registers alone, in enough independent chains to fill every pipe.
// `peak THREADS DTYPE` prints G operations a second, and `peak THREADS read` the GB/s at which memory is read.
// peak.ts compiles it for the instruction set that heed is using.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#if defined(__AVX2__)
#include <cpuid.h>
#endif

#if defined(__AVX512F__) && defined(__linux__) && __has_include(<amxbf16intrin.h>)
#define HEED_AMX 1
#include <sys/syscall.h>
#include <unistd.h>
#endif

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kChains = 14;         // with two constants, these fill sixteen registers
constexpr long kSteps = 6'000'000;  // some tens of milliseconds
constexpr int kSamples = 4;

typedef float Vec __attribute__((vector_size(4 * kLanes)));

volatile float half = 0.5f;  // a value that the compiler cannot work ahead with

template <Vec (*Step)(Vec, Vec, Vec)>
void run_chains() {
  const Vec a = half - Vec{}, b = half - Vec{};
  Vec chains[kChains];
  for (int c = 0; c < kChains; ++c) chains[c] = a * float(c);
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 14
    for (Vec& chain : chains) chain = Step(chain, a, b);
  }
  for (const Vec& chain : chains) {
    [[maybe_unused]] volatile Vec kept = chain;
  }
}

Vec multiply_add(Vec x, Vec a, Vec b) { return x * a + b; }

#if defined(__AVX512F__)
// AVX512-BF16 adds two products to each lane.
Vec multiply_add_pairs(Vec x, Vec a, Vec b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(x) : "v"(a), "v"(b));
  return x;
}
#endif

// Each way to multiply int8 adds four products to each lane.
#if defined(__AVX2__)
Vec multiply_add_quads(Vec x, Vec a, Vec b) {
#if defined(__AVX512F__)
  asm("vpdpbusd %2, %1, %0" : "+v"(x) : "v"(a), "v"(b));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(x) : "x"(a), "x"(b));
#endif
  return x;
}

Vec multiply_add_quads_without_vnni(Vec x, Vec a, Vec) {
  Vec products;
  // Volatile, or the compiler could reuse the products.
  asm volatile("vpmaddubsw %2, %2, %1; vpmaddwd %2, %1, %1; vpaddd %1, %0, %0" : "+v"(x), "=&v"(products) : "v"(a));
  return x;
}

bool has_vnni() {
  unsigned eax, ebx, ecx, edx;
  if (kLanes == 16) return __builtin_cpu_supports("avx512vnni");
  // Where AVX-512 is there and heed was told not to use it, AVX2 stands for a processor with nothing newer.
  constexpr int kAvxVnni = 1 << 4;
  return !__builtin_cpu_supports("avx512f") && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && eax & kAvxVnni;
}
#endif

#if HEED_AMX
constexpr long kTileSteps = kSteps / 4;

bool may_use_tiles() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

// Four products a step: of 16 × 32 by 32 × 16, or in int8 of 16 × 64 by 64 × 16.
template <bool kInt8>
void run_tiles() {
  unsigned char config[64] = {1};
  for (int tile = 0; tile < 8; ++tile) config[16 + 2 * tile] = 64, config[48 + tile] = 16;
  asm volatile("ldtilecfg %0" ::"m"(config));
  for (long step = 0; step < kTileSteps; ++step) {
    if constexpr (kInt8) {
      asm volatile("tdpbssd %tmm6, %tmm4, %tmm0; tdpbssd %tmm7, %tmm4, %tmm1");
      asm volatile("tdpbssd %tmm6, %tmm5, %tmm2; tdpbssd %tmm7, %tmm5, %tmm3");
    } else {
      asm volatile("tdpbf16ps %tmm6, %tmm4, %tmm0; tdpbf16ps %tmm7, %tmm4, %tmm1");
      asm volatile("tdpbf16ps %tmm6, %tmm5, %tmm2; tdpbf16ps %tmm7, %tmm5, %tmm3");
    }
  }
  asm volatile("tilerelease");
}
#endif

// In G a second, where each thread's `run` does `amount`.
template <class Run>
double best_rate(int threads, Run run, double amount) {
  double best = 0;
  for (int sample = 0; sample < kSamples; ++sample) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> others;
    for (int t = 1; t < threads; ++t) others.emplace_back(run);
    run();
    for (std::thread& other : others) other.join();
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    best = std::max(best, threads * amount / time.count());
  }
  return best;
}

// The threads share out a buffer that no cache holds, and each reads several runs at once, as a product's kernel may.
double read_rate(int threads) {
  constexpr long kBytes = 1L << 30, kRuns = 4;
  const long length = kBytes / sizeof(Vec) / threads / kRuns;
  const std::vector<Vec> memory(threads * kRuns * length, half - Vec{});
  std::atomic<int> turn = 0;
  const auto read = [&] {
    const Vec* own = memory.data() + turn++ % threads * kRuns * length;
    Vec sums[kRuns] = {};
    for (long i = 0; i < length; ++i) {
      for (int run = 0; run < kRuns; ++run) sums[run] += own[run * length + i];
    }
    for (const Vec& sum : sums) {
      [[maybe_unused]] volatile Vec kept = sum;
    }
  };
  return best_rate(threads, read, kRuns * length * sizeof(Vec));
}

// With the best instructions for the type, which may be those of float32.
double product_rate(int threads, [[maybe_unused]] const std::string& dtype) {
  constexpr double kOperations = 2.0 * kSteps * kChains * kLanes;
  double best = 0;
  const auto offer = [&](void (*run)(), double amount) { best = std::max(best, best_rate(threads, run, amount)); };
  offer(run_chains<multiply_add>, kOperations);
#if defined(__AVX2__)
  if (dtype == "int8") {
    offer(has_vnni() ? run_chains<multiply_add_quads> : run_chains<multiply_add_quads_without_vnni>, 4 * kOperations);
  }
#endif
#if defined(__AVX512F__)
  if (dtype == "float32" || !__builtin_cpu_supports("avx512bf16")) return best;
  if (dtype == "bfloat16") offer(run_chains<multiply_add_pairs>, 2 * kOperations);
#if HEED_AMX
  constexpr double kTileOperations = kTileSteps * 8.0 * 16 * 32 * 16;
  if (!may_use_tiles()) return best;
  dtype == "int8" ? offer(run_tiles<true>, 2 * kTileOperations) : offer(run_tiles<false>, kTileOperations);
#endif
#endif
  return best;
}

int main(int count, char** arguments) {
  if (count != 3) return 2;
  const int threads = std::atoi(arguments[1]);
  const std::string what = arguments[2];
  std::printf("%f\n", what == "read" ? read_rate(threads) : product_rate(threads, what));
}
