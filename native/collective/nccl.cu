// Collectives on a GPU's memory, over NCCL, which is opened at the first of them. They are queued on a second stream,
// tied to the GPU's own by events, so that they run beside the kernels that follow.
#include <dlfcn.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <string>

#include "collective/collective.h"
#include "collective/nccl.cuh"
#include "cuda/owned.cuh"

namespace heed::cuda {
namespace {

using namespace nccl;
using collective::ranks;
using Kind = Collective::Kind;

void* find_in_nccl(const char* name) {
  void* const library = dlopen("libnccl.so.2", RTLD_NOW);
  void* const function = library ? dlsym(library, name) : nullptr;
  if (function) return function;
  throw std::runtime_error(std::string("GPUs talk through NCCL, which did not open (") + dlerror() +
                           "). Install NCCL 2.4 or newer, or add its directory to LD_LIBRARY_PATH");
}

#define HEED_FIND(name) reinterpret_cast<decltype(&name)>(find_in_nccl(#name))

// This rank's communicator, on the GPU that is current when it is made.
class Link {
 public:
  explicit Link(cudaStream_t kernels) : kernels_(kernels) {
    UniqueId id{};
    if (ranks().rank == 0) expect(HEED_FIND(ncclGetUniqueId)(&id));
    ranks().begin({Kind::Broadcast, View{&id, DType::Bool, 1, {sizeof id}, {1}}, 0});
    ranks().wait();
    expect(HEED_FIND(ncclCommInitRank)(&comm_, ranks().size, id, ranks().rank));
    if (ranks().size == 1) return;
    watcher_ = std::async(std::launch::async, [this, closed = closed_.get_future()] { watch(closed); });
    ranks().on_leave = [this] { close(); };
  }

  void run(cudaStream_t kernels, const Collective& k) {
    if (kernels != kernels_) throw std::runtime_error("a rank's collectives must all be on one GPU");
    if (k.kind == Kind::Wait) return order(stream_.get(), kernels_);
    // A call that another rank does not match would never end, and nor would the cudaFree that waits for it at exit.
    // So NCCL gets it only once MPI has compared what the ranks ask for. The GPU works on meanwhile.
    Collective question = k;
    question.x.data = nullptr;
    ranks().begin(question);
    ranks().wait();

    order(kernels_, stream_.get());
    void* const x = k.x.data;
    const Type type = k.x.dtype == DType::Int32 ? Type::Int32 : Type::Float32;
    const Op op = k.kind == Kind::Sum ? Op::Sum : k.kind == Kind::Max ? Op::Max : Op::Min;
    expect(k.kind == Kind::Broadcast
               ? broadcast_(x, x, k.x.count() * size_of(k.x.dtype), Type::Uint8, k.root, comm_, stream_.get())
               : all_reduce_(x, x, k.x.count(), type, op, comm_, stream_.get()));
  }

 private:
  void expect(Result result) const {
    if (result == Result::Success) return;
    throw std::runtime_error(std::string("NCCL: ") + describe_(result) + ". NCCL_DEBUG=WARN makes it say more");
  }

  // Makes what is next queued on `after` wait for all that is queued on `before`. The host does not wait.
  void order(cudaStream_t before, cudaStream_t after) {
    check(cudaEventRecord(event_.get(), before));
    check(cudaStreamWaitEvent(after, event_.get(), 0));
  }

  // After a network error NCCL's kernels never end, nor does a wait for them, so there is nobody to throw to.
  void watch(const std::future<void>& closed) const {
    while (closed.wait_for(std::chrono::milliseconds(500)) == std::future_status::timeout) {
      Result error = Result::Success;
      if (poll_(comm_, &error) != Result::Success || error == Result::Success) continue;
      std::fprintf(stderr, "heed: rank %d: NCCL: %s\n", ranks().rank, describe_(error));
      std::_Exit(1);
    }
  }

  void close() {
    check(cudaStreamSynchronize(stream_.get()));
    closed_.set_value();
    watcher_.get();
    expect(HEED_FIND(ncclCommDestroy)(comm_));
  }

  decltype(&ncclGetErrorString) const describe_ = HEED_FIND(ncclGetErrorString);
  decltype(&ncclCommGetAsyncError) const poll_ = HEED_FIND(ncclCommGetAsyncError);
  decltype(&ncclAllReduce) const all_reduce_ = HEED_FIND(ncclAllReduce);
  decltype(&ncclBroadcast) const broadcast_ = HEED_FIND(ncclBroadcast);
  const cudaStream_t kernels_;
  const Owned<cudaStream_t> stream_ = make_stream();
  const Owned<cudaEvent_t> event_ = make_event();
  Comm comm_ = nullptr;
  std::promise<void> closed_;
  std::future<void> watcher_;
};

// A rank that runs out of memory inside NCCL cannot try again without the others. So NCCL is told to take all of its
// buffers at the start, and not at the first sum, and the pool makes room for them beforehand.
Link* open_link(const Gpu& gpu) {
  setenv("NCCL_RUNTIME_CONNECT", "0", 0);
  gpu.memory.trim(0);
  return new Link(gpu.stream);
}

}  // namespace

void run(const Gpu& gpu, const Collective& k) {
  // Never deleted, since a rank that has failed must exit without waiting for the others.
  static Link& link = *open_link(gpu);
  link.run(gpu.stream, k);
}

}  // namespace heed::cuda
