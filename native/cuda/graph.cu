#include "cuda/graph.cuh"
#include "cuda/owned.cuh"

namespace heed::cuda {
namespace {

class Graph final : public Program {
 public:
  Graph(int ordinal, const Gpu& gpu, std::shared_ptr<GraphMemory> memory, const std::vector<Kernel>& kernels)
      : ordinal_(ordinal), gpu_(gpu), memory_(std::move(memory)) {
    check(cudaSetDevice(ordinal));
    // A stream of its own, so that the GPU's stream can still be waited for if memory has to be found meanwhile.
    const Owned<cudaStream_t> capturing = make_stream();
    const Gpu recorder{capturing.get(),     gpu.processors, gpu.most_shared_bytes, gpu.hopper,
                       gpu.short_attention, gpu.faults,     gpu.shared_work,       memory_->pool};
    // Only the relaxed mode allows cudaMalloc during a capture.
    check(cudaStreamBeginCapture(capturing.get(), cudaStreamCaptureModeRelaxed));
    const auto end = [&](cudaGraph_t* g) { return cudaStreamEndCapture(capturing.get(), g); };
    try {
      for (const Kernel& kernel : kernels) std::visit([&](const auto& k) { cuda::run(recorder, k); }, kernel);
    } catch (...) {
      // A failed call may have spoilt the capture. Ending it then fails too, which must not hide the first error.
      cudaGraph_t partial = nullptr;
      end(&partial) == cudaSuccess ? cudaGraphDestroy(partial) : cudaGetLastError();
      throw;
    }
    const Owned<cudaGraph_t> graph = own(end, cudaGraphDestroy);
    ready_ = own([&](cudaGraphExec_t* e) { return cudaGraphInstantiate(e, graph.get(), 0); }, cudaGraphExecDestroy);
  }

  void run() override {
    check(cudaSetDevice(ordinal_));
    with_room(gpu_.memory, [&] { check(cudaGraphLaunch(ready_.get(), gpu_.stream)); });  // the first one uploads it
  }

 private:
  const int ordinal_;
  const Gpu& gpu_;
  const std::shared_ptr<GraphMemory> memory_;
  Owned<cudaGraphExec_t> ready_{nullptr, cudaGraphExecDestroy};  // a launch that is still queued outlives it safely
};

}  // namespace

GraphMemory::~GraphMemory() {
  for (const Block block : taken_) source_.release(block);
}

std::unique_ptr<Program> compile_graph(int ordinal, const Gpu& gpu, std::shared_ptr<GraphMemory> memory,
                                       const std::vector<Kernel>& kernels) {
  return with_room(gpu.memory, [&] { return std::make_unique<Graph>(ordinal, gpu, memory, kernels); });
}

}  // namespace heed::cuda
