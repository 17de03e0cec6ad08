// One GPU: a stream that everything is queued on, a caching allocator, and pinned memory for transfers.
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "cuda/device.h"
#include "cuda/graph.cuh"
#include "cuda/owned.cuh"

namespace heed::cuda {
namespace {

// Pinned memory that uploads are copied into, so that the caller's array is free at once and nothing waits. It is used
// as a ring of sections; only a host that gets a whole ring ahead of the GPU has to wait for one.
class Staging {
 public:
  static constexpr size_t kSectionBytes = 4 << 20;

  // Room for at most a section, valid for whatever is next queued on `stream`.
  char* take(size_t bytes, cudaStream_t stream) {
    if (used_ + bytes > kSectionBytes) {
      check(cudaEventRecord(left_[section_].get(), stream));
      section_ = (section_ + 1) % kSections, used_ = 0;
      check(cudaEventSynchronize(left_[section_].get()));  // returns at once if it was never recorded
    }
    char* const room = static_cast<char*>(memory_.get()) + section_ * kSectionBytes + used_;
    used_ += round_up(bytes, 64);
    return room;
  }

 private:
  static constexpr int kSections = 4;

  Owned<void*> memory_ = own([](void** p) { return cudaMallocHost(p, kSections * kSectionBytes); }, cudaFreeHost);
  Owned<cudaEvent_t> left_[kSections] = {make_event(), make_event(), make_event(), make_event()};
  int section_ = 0;
  size_t used_ = 0;
};

// Leaves every product and all attention to the general kernels, to tell a fault in them from one in the others.
bool general_only() {
  const char* const value = std::getenv("HEED_CUDA_GENERAL");
  return value && std::strcmp(value, "1") == 0;
}

class Cuda final : public Device {
 public:
  Cuda(int ordinal, bool caching, const cudaDeviceProp& card)
      : ordinal_(ordinal),
        caching_(caching),
        gpu_{stream_.get(),
             card.multiProcessorCount,
             int(card.sharedMemPerBlockOptin),
             card.major == 9 && card.minor == 0 && !general_only(),
             !general_only(),
             static_cast<FaultRecord*>(faults_.get()),
             static_cast<SharedWork*>(shared_work_.get()),
             memory_} {
    clear_faults();
    check(cudaMemsetAsync(gpu_.shared_work, 0, sizeof(SharedWork), gpu_.stream));
  }

  ~Cuda() override {
    cudaSetDevice(ordinal_);
    cudaStreamSynchronize(stream_.get());
  }

  bool supports(DType type) const override { return type != DType::Float64; }
  MemoryPool& memory() override { return memory_; }

  void upload(void* destination, const void* host, size_t bytes) override {
    in_sections(bytes, [&](size_t at, size_t size, char* pinned) {
      std::memcpy(pinned, static_cast<const char*>(host) + at, size);
      check(cudaMemcpyAsync(static_cast<char*>(destination) + at, pinned, size, cudaMemcpyHostToDevice, gpu_.stream));
    });
  }

  void download(void* host, const void* source, size_t bytes) override {
    in_sections(bytes, [&](size_t at, size_t size, char* pinned) {
      check(cudaMemcpyAsync(pinned, static_cast<const char*>(source) + at, size, cudaMemcpyDeviceToHost, gpu_.stream));
      synchronize();
      std::memcpy(static_cast<char*>(host) + at, pinned, size);
    });
  }

  void launch(const Kernel& kernel) override {
    check(cudaSetDevice(ordinal_));
    std::visit([&](const auto& k) { run(gpu_, k); }, kernel);
  }

  std::unique_ptr<Program> compile(std::vector<Kernel> kernels) override {
    std::shared_ptr<GraphMemory> shared = graph_memory_.lock();
    if (!shared) graph_memory_ = shared = std::make_shared<GraphMemory>(memory_);
    return compile_graph(ordinal_, gpu_, shared, kernels);
  }

  void synchronize() override {
    check(cudaSetDevice(ordinal_));
    check(cudaMemcpyAsync(seen_.get(), gpu_.faults, sizeof(FaultRecord), cudaMemcpyDeviceToHost, gpu_.stream));
    check(cudaStreamSynchronize(gpu_.stream));
    const FaultRecord seen = *static_cast<FaultRecord*>(seen_.get());
    if (!seen.raised) return;
    clear_faults();
    throw seen.fault;
  }

 private:
  void clear_faults() { check(cudaMemsetAsync(gpu_.faults, 0, sizeof(FaultRecord), gpu_.stream)); }

  template <class F>
  void in_sections(size_t bytes, F transfer) {
    check(cudaSetDevice(ordinal_));
    for (size_t at = 0; at < bytes; at += Staging::kSectionBytes) {
      const size_t size = least(Staging::kSectionBytes, bytes - at);
      transfer(at, size, staging_.take(size, gpu_.stream));
    }
  }

  void* reserve(size_t bytes) {
    check(cudaSetDevice(ordinal_));
    void* data = nullptr;
    const cudaError_t status = caching_ ? cudaMalloc(&data, bytes) : cudaMallocAsync(&data, bytes, stream_.get());
    if (status != cudaErrorMemoryAllocation) return check(status), data;
    cudaGetLastError();
    return nullptr;
  }

  void give_back(Block block) {
    cudaSetDevice(ordinal_);
    if (caching_) cudaStreamSynchronize(stream_.get());  // queued kernels may still use it
    caching_ ? cudaFree(block.data) : cudaFreeAsync(block.data, stream_.get());
  }

  const int ordinal_;
  const bool caching_;
  Owned<cudaStream_t> stream_ = make_stream();
  Owned<void*> faults_ = own([](void** p) { return cudaMalloc(p, sizeof(FaultRecord)); }, cudaFree);
  Owned<void*> shared_work_ = own([](void** p) { return cudaMalloc(p, sizeof(SharedWork)); }, cudaFree);
  Owned<void*> seen_ = own([](void** p) { return cudaMallocHost(p, sizeof(FaultRecord)); }, cudaFreeHost);
  Staging staging_;
  MemoryPool memory_{[this](size_t bytes) { return reserve(bytes); }, [this](Block block) { give_back(block); },
                     caching_ ? MemoryPool::Caching::Unbounded : MemoryPool::Caching::None};
  const Gpu gpu_;
  std::weak_ptr<GraphMemory> graph_memory_;
};

}  // namespace

int built_with() { return CUDART_VERSION; }

Survey survey() {
  int count = 0, driver = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  std::vector<Card> cards;
  for (int ordinal = 0; ordinal < count && status == cudaSuccess; ++ordinal) {
    cudaDeviceProp card{};
    status = cudaGetDeviceProperties(&card, ordinal);
    cards.push_back({card.name, card.major, card.minor, card.totalGlobalMem});
  }
  if (status == cudaSuccess && count > 0) return {"ready", "", cards};
  cudaGetLastError();
  cudaDriverGetVersion(&driver);  // 0 if there is none
  const char* why = status == cudaSuccess || status == cudaErrorNoDevice ? "noGpu"
                    : driver == 0 || status == cudaErrorStubLibrary      ? "noDriver"
                    : status == cudaErrorInsufficientDriver              ? "oldDriver"
                                                                         : "failed";
  return {why, cudaGetErrorString(status), {}};
}

std::unique_ptr<Device> open_device(int ordinal, bool caching) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, ordinal));
  if (card.major < 8) throw std::runtime_error("the GPU is older than sm_80");
  check(cudaSetDevice(ordinal));
  return std::make_unique<Cuda>(ordinal, caching, card);
}

}  // namespace heed::cuda
