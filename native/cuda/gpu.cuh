// What the host side of every kernel works with: one GPU's stream and memory, and a way to launch on it.
#pragma once

#include <new>
#include <stdexcept>

#include "core/kernels.h"
#include "core/memory_pool.h"
#include "cuda/ptx.cuh"

namespace heed::cuda {

// Throws std::bad_alloc or std::runtime_error unless `status` is success.
void check(cudaError_t status);

// Runs `attempt`, and again with nothing cached if memory ran out. The driver takes its own memory, for kernels at
// their first use and for graphs, from what the pool has left it.
template <class F>
auto with_room(MemoryPool& pool, const F& attempt) {
  try {
    return attempt();
  } catch (const std::bad_alloc&) {
    pool.trim(0);
    return attempt();
  }
}

// The first bad index that a kernel has met since the last wait. It skips that work and carries on, where a trap would
// end every later use of the GPU by this process.
struct FaultRecord {
  int raised;
  Fault fault;

  HEED_DEVICE void raise(Fault::Kind kind, Index value, Index limit) {
    if (atomicCAS(&raised, 0, 1) == 0) fault = {kind, value, limit};
  }
};

// Counters with which the blocks of one launch share out pieces of work. Every launch leaves them at zero.
struct SharedWork {
  unsigned taken, done;
};

struct Gpu {
  cudaStream_t stream;
  int processors;
  int most_shared_bytes;    // for one block
  bool hopper;              // whether its own kernels are used
  bool short_attention;     // the same
  FaultRecord* faults;      // in device memory
  SharedWork* shared_work;  // the same
  MemoryPool& memory;

  // Every kernel loops over its work with `each_block` or `each_thread`, so a grid never needs to be larger than this.
  template <class... Parameters, class... Arguments>
  void launch(void (*kernel)(Parameters...), Index blocks, dim3 threads, int shared_bytes,
              const Arguments&... arguments) const {
    if (blocks == 0) return;
    cudaLaunchConfig_t config{};
    config.gridDim = unsigned(least(blocks, 64 * processors));
    config.blockDim = threads;
    config.dynamicSmemBytes = shared_bytes;
    config.stream = stream;
    with_room(memory, [&] {
      // The limit belongs to the kernel, so a lower one would also bind its graphs and other threads' launches.
      constexpr auto kLimit = cudaFuncAttributeMaxDynamicSharedMemorySize;
      if (shared_bytes > 48 << 10) check(cudaFuncSetAttribute(kernel, kLimit, most_shared_bytes));
      check(cudaLaunchKernelEx(&config, kernel, arguments...));
    });
  }

  // For a kernel that gives each of `count` items to one thread.
  template <class... Parameters, class... Arguments>
  void launch_each(void (*kernel)(Parameters...), Index count, const Arguments&... arguments) const {
    launch(kernel, ceil_div(count, 256), 256, 0, arguments...);
  }
};

#define HEED_X(Name) void run(const Gpu&, const Name&);
HEED_KERNELS(HEED_X)
#undef HEED_X
#define HEED_X(Name) \
  inline void run(const Gpu&, const Name&) { throw std::invalid_argument("that kernel is the CPU's alone"); }
HEED_CPU_KERNELS(HEED_X)
#undef HEED_X
void run(const Gpu&, const Collective&);

// A contiguous view of working memory. It can go back to the pool while kernels that use it are still queued, because
// whatever takes it next is queued behind them.
class Temporary : public View {
 public:
  Temporary(const Gpu& gpu, DType dtype, std::initializer_list<Index> shape);
  Temporary(const Temporary&) = delete;
  ~Temporary() { gpu_.memory.release(block_); }

 private:
  const Gpu& gpu_;
  Block block_;
};

// `view` itself if it is absent or has the wanted type, and otherwise a converted copy with the same broadcasting.
class Converted : public View {
 public:
  Converted(const Gpu& gpu, const View& view, DType wanted);
  Converted(const Converted&) = delete;
  ~Converted();
  // Returns a copy's values to the original.
  void write_back() const;

 private:
  const Gpu& gpu_;
  View original_;
  Block block_;
};

}  // namespace heed::cuda
