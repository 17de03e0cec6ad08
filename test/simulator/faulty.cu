// Kernels with a deliberate fault, to show that the simulator catches it. `faulty NAME` runs one as it should be
// written, and `faulty NAME broken` with the fault. It prints "ok", "wrong result" or the simulator's complaint.
#include <cstdio>
#include <string>

#include "cuda/hopper/tensor_map.cuh"

using namespace heed;
using namespace heed::cuda;

namespace {

constexpr int kCount = 128;

// Each of these is to write `in` backwards into `out`.
struct Job {
  const float* in;
  float* out;
  CUtensorMap map;  // of `in`, as four rows
  bool broken;
};

float* staged() { return reinterpret_cast<float*>(shared_memory()); }

__global__ void barrier(Job job) {
  staged()[threadIdx.x] = job.in[threadIdx.x];
  if (!job.broken) __syncthreads();
  job.out[threadIdx.x] = staged()[kCount - 1 - threadIdx.x];
}

__global__ void copy_wait(Job job) {
  if (threadIdx.x % 4 == 0) cp_async(shared_address(staged() + threadIdx.x), job.in + threadIdx.x, 16);
  cp_async_commit();
  if (!job.broken) cp_async_wait<0>();
  __syncthreads();
  job.out[threadIdx.x] = staged()[kCount - 1 - threadIdx.x];
  cp_async_wait<0>();
}

__global__ void tma_wait(Job job) {
  const uint32_t base = shared_address(staged()), tile = (base + 1023) & ~1023u;
  if (threadIdx.x == 0) {
    mbarrier_init(base, 1);
    fence_proxy_async();
    mbarrier_arrive_expecting(base, 4 * kCount);
    tma_load(tile, job.map, base, 0, 0);
  }
  __syncthreads();
  if (!job.broken) mbarrier_wait(base, 0);
  const int i = kCount - 1 - threadIdx.x;
  job.out[threadIdx.x] = *Tile<float, 4, 32>{shared_memory() + (tile - base)}.at(i / 32, i % 32);
}

// Every sum is 16 · 1 · 1 once the product has landed.
__global__ void product_wait(Job job) {
  const uint32_t base = shared_address(staged()), tile = (base + 1023) & ~1023u;
  uint32_t* const ones = reinterpret_cast<uint32_t*>(shared_memory() + (tile - base));
  for (int i = threadIdx.x; i < 256 * 32; i += kCount) ones[i] = pack_bfloat16(1, 1);
  fence_proxy_async();
  __syncthreads();
  float sums[128] = {};
  wgmma_fence();
  wgmma<false, false>(sums, descriptor<Major::K>(tile, 256, 0, 0), descriptor<Major::K>(tile, 256, 0, 0), false);
  wgmma_commit();
  if (!job.broken) wgmma_wait<0>();
  job.out[threadIdx.x] = job.in[kCount - 1 - threadIdx.x] * sums[127] / 16;
  wgmma_wait<0>();
}

__global__ void global_bounds(Job job) {
  job.out[threadIdx.x] = job.in[kCount - 1 - threadIdx.x];
  if (job.broken) job.out[kCount] = 0;
}

__global__ void shared_bounds(Job job) {
  job.out[threadIdx.x] = job.in[kCount - 1 - threadIdx.x];
  staged()[job.broken ? -1 : 0] = 0;
}

__global__ void fresh_memory(Job job) {
  if (!job.broken) job.out[threadIdx.x] = 0;
  job.out[threadIdx.x] += job.in[kCount - 1 - threadIdx.x];
}

__global__ void deadlock(Job job) {
  if (!job.broken || threadIdx.x < 64) __syncthreads();
  job.out[threadIdx.x] = job.in[kCount - 1 - threadIdx.x];
}

__global__ void plain(Job job) { job.out[threadIdx.x % kCount] = job.in[kCount - 1 - threadIdx.x % kCount]; }

const std::map<std::string, void (*)(Job)> kKernels = {{"barrier", barrier},
                                                       {"copy-wait", copy_wait},
                                                       {"tma-wait", tma_wait},
                                                       {"product-wait", product_wait},
                                                       {"global-bounds", global_bounds},
                                                       {"shared-bounds", shared_bounds},
                                                       {"fresh-memory", fresh_memory},
                                                       {"deadlock", deadlock},
                                                       {"threads", plain},
                                                       {"grid", plain},
                                                       {"shared-size", plain}};

const char* verdict(const std::string& name, bool broken) {
  cudaLaunchConfig_t config{dim3(1, name == "grid" && broken ? 65536 : 1), name == "threads" && broken ? 2048u : kCount,
                            name == "shared-size" && broken ? 49u << 10 : 40u << 10, nullptr};
  void *host, *in, *out;
  check(cudaStreamCreateWithFlags(&config.stream, 0));
  check(cudaMallocHost(&host, 4 * kCount));
  check(cudaMalloc(&in, 4 * kCount));
  check(cudaMalloc(&out, 4 * kCount));
  float* const values = static_cast<float*>(host);
  for (int i = 0; i < kCount; ++i) values[i] = float(i + 1);
  const Matrix<float> rows{static_cast<float*>(in), 4, 32, 32, 1};
  check(cudaMemcpyAsync(in, host, 4 * kCount, cudaMemcpyHostToDevice, config.stream));
  check(cudaLaunchKernelEx(&config, kKernels.at(name),
                           Job{rows.data, static_cast<float*>(out), tensor_map(rows, 4), broken}));
  check(cudaMemcpyAsync(host, out, 4 * kCount, cudaMemcpyDeviceToHost, config.stream));
  check(cudaStreamSynchronize(config.stream));
  for (int i = 0; i < kCount; ++i) {
    if (values[i] != float(kCount - i)) return "wrong result";
  }
  return "ok";
}

}  // namespace

int main(int count, char** arguments) {
  try {
    std::puts(verdict(arguments[1], count > 2));
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
}
