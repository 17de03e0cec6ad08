// The host's side of the simulated GPU. Nothing that is queued on a stream happens until the host waits for it.
//
// HEED_SIMULATE names the machine: two cards of sm_75, sm_80 (the default, with the smaller shared memory of sm_86) or
// sm_90a, or else no_gpu, no_driver or old_driver. idle_h100 has that card's processors and memory but skips every
// kernel, so that the launches and the memory of work at its full size can be counted.
#include <cuda.h>
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <set>

extern "C" const char __ehdr_start[];  // from the linker: where this binary was loaded

struct SimulatedGraph {
  std::deque<std::function<void()>> nodes;
};

struct SimulatedEvent {
  cudaStream_t stream = nullptr;
  size_t position = 0;
};

namespace simulator {
namespace {

constexpr int kCards = 2;
constexpr size_t kGuardBytes = 1024;
constexpr size_t kGraphBytes = 256 << 20;  // must be free for a graph to be made ready

// Never destroyed, because the addon may free its memory after static objects have gone.
struct Runtime {
  std::map<const char*, size_t> allocations, pinned;
  std::map<const void*, int> shared_limits;
  std::set<cudaStream_t> streams;
  size_t used = 0;
  int device = 0;
  std::string failure;  // sticky, as on a real GPU
  std::string refusal;
}& runtime = *new Runtime;

bool simulating(const char* name) {
  const char* const value = std::getenv("HEED_SIMULATE");
  return value && std::strcmp(value, name) == 0;
}

bool idle() { return simulating("idle_h100"); }
size_t memory_bytes() { return size_t(idle() ? 80 : 2) << 30; }
size_t most_shared_bytes() { return (architecture() == 90 ? 227 : 99) << 10; }

bool holds(const std::map<const char*, size_t>& blocks, const void* address, size_t bytes) {
  const char* const p = static_cast<const char*>(address);
  auto after = blocks.upper_bound(p);
  return after != blocks.begin() && (--after, p + bytes <= after->first + after->second);
}

cudaError_t refuse(const char* why) {
  runtime.refusal = why;
  return cudaErrorInvalidConfiguration;
}

void check_guards(const char* block, size_t bytes) {
  if (idle()) return;
  if (is_poisoned(block - kGuardBytes, kGuardBytes) && is_poisoned(block + bytes, kGuardBytes)) return;
  if (runtime.failure.empty())
    runtime.failure = "a write out of bounds, beside a block of " + std::to_string(bytes) + " bytes";
}

cudaError_t run_until(cudaStream_t stream, size_t position) {
  if (stream->capturing) return refuse("a wait for a stream that is being captured");
  if (stream->done < position) trace("wait");
  for (; stream->done < position; ++stream->done, stream->queue.pop_front()) {
    if (runtime.failure.empty()) stream->queue.front()();
  }
  for (const auto& [block, bytes] : runtime.allocations) check_guards(block, bytes);
  return runtime.failure.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

cudaError_t queue(cudaStream_t stream, std::function<void()> work) {
  if (!runtime.failure.empty()) return cudaErrorLaunchFailure;
  if (stream->device != runtime.device) return refuse("the stream belongs to another device than the current one");
  stream->queue.push_back(std::move(work));
  return cudaSuccess;
}

void log_launch(const void* kernel, size_t blocks, size_t threads) {
  static const char* const path = std::getenv("HEED_SIMULATE_LAUNCHES");
  static FILE* const file = path ? std::fopen(path, "a") : nullptr;
  constexpr char kLine[] = R"({"address": %td, "blocks": %zu, "threads": %zu, "read": %zu, "written": %zu})"
                           "\n";
  const ptrdiff_t address = static_cast<const char*>(kernel) - __ehdr_start;
  if (file) std::fprintf(file, kLine, address, blocks, threads, traffic.read, traffic.written), std::fflush(file);
}

void free_block(void* data) {
  const auto found = runtime.allocations.find(static_cast<char*>(data));
  check_guards(found->first, found->second);
  if (!idle()) poison(data, found->second);
  runtime.allocations.erase(found);
  std::free(static_cast<char*>(data) - kGuardBytes);
}

}  // namespace

int architecture() {
  static const int number = simulating("sm_90a") || idle() ? 90 : simulating("sm_75") ? 75 : 80;
  return number;
}

void trace(const char* event) {
  static const char* const path = std::getenv("HEED_SIMULATE_TRACE");
  static FILE* const file = path ? std::fopen(path, "a") : nullptr;
  if (file) std::fprintf(file, "%s\n", event), std::fflush(file);
}

void expect_global(const void* address, size_t bytes, size_t alignment) {
  expect(holds(runtime.allocations, address, bytes), "out of bounds in global memory");
  expect(reinterpret_cast<uintptr_t>(address) % alignment == 0, "a misaligned address in global memory");
}

cudaError_t allow_shared_memory(const void* kernel, int bytes) {
  if (size_t(bytes) > most_shared_bytes()) return refuse("more shared memory than the card has");
  runtime.shared_limits[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t enqueue(const cudaLaunchConfig_t& config, const void* kernel, size_t parameter_bytes,
                    std::function<void()> thread) {
  const dim3 grid = config.gridDim, block = config.blockDim;
  const size_t threads = size_t(block.x) * block.y * block.z, shared = config.dynamicSmemBytes;
  if (threads == 0 || threads > 1024 || block.z > 64) return refuse("a block beyond the hardware's limits");
  if (!grid.x || !grid.y || !grid.z || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535) {
    return refuse("a grid beyond the hardware's limits");
  }
  const auto allowed = [=] { return shared <= size_t(max(48 << 10, runtime.shared_limits[kernel])); };
  if (!allowed()) return refuse("more shared memory than was asked for");
  if (parameter_bytes > 32764) return refuse("more than 32,764 bytes of parameters");
  const bool recorded = config.stream->capturing;
  return queue(config.stream, [=] {
    traffic = {};
    if (recorded && !allowed()) {
      runtime.failure = "a kernel's limit on shared memory was lowered below what a graph needs";
    } else if (!idle()) {
      runtime.failure = run_grid(grid, block, shared, thread);
    }
    log_launch(kernel, grid.x, threads);
  });
}

}  // namespace simulator

using namespace simulator;

cudaError_t cudaGetLastError() { return runtime.failure.empty() ? cudaSuccess : cudaErrorLaunchFailure; }

const char* cudaGetErrorString(cudaError_t status) {
  return status == cudaErrorLaunchFailure          ? runtime.failure.c_str()
         : status == cudaErrorInvalidConfiguration ? runtime.refusal.c_str()
                                                   : "a simulated error";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = simulating("no_driver") ? 0 : simulating("old_driver") ? 11040 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (simulating("no_driver") || simulating("old_driver")) return cudaErrorInsufficientDriver;
  *count = simulating("no_gpu") ? 0 : kCards;
  return *count ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* card, int ordinal) {
  *card = {"Simulated GPU",     memory_bytes(),      most_shared_bytes(),
           architecture() / 10, architecture() % 10, idle() ? 132 : 3};
  return ordinal >= 0 && ordinal < kCards ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= kCards) return cudaErrorInvalidDevice;
  runtime.device = ordinal;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** entry, unsigned, unsigned long long) {
  *entry = std::strcmp(name, "cuTensorMapEncodeTiled") == 0 ? reinterpret_cast<void*>(cuTensorMapEncodeTiled) : nullptr;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) {
  void* guarded = nullptr;
  if (bytes > memory_bytes() - runtime.used || posix_memalign(&guarded, 256, bytes + 2 * kGuardBytes)) {
    return cudaErrorMemoryAllocation;
  }
  if (!idle()) poison(guarded, bytes + 2 * kGuardBytes);
  *data = static_cast<char*>(guarded) + kGuardBytes;
  runtime.used += runtime.allocations[static_cast<char*>(*data)] = bytes;
  return cudaSuccess;
}

// It waits for all of the device's streams.
cudaError_t cudaFree(void* data) {
  for (const cudaStream_t stream : runtime.streams) {
    if (stream->device == runtime.device && !stream->capturing) cudaStreamSynchronize(stream);
  }
  runtime.used -= runtime.allocations.at(static_cast<char*>(data));
  free_block(data);
  return cudaSuccess;
}

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t) { return cudaMalloc(data, bytes); }

cudaError_t cudaFreeAsync(void* data, cudaStream_t stream) {
  runtime.used -= runtime.allocations.at(static_cast<char*>(data));
  return queue(stream, [=] { free_block(data); });
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  *data = std::malloc(bytes);
  runtime.pinned[static_cast<char*>(*data)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  runtime.pinned.erase(static_cast<char*>(data));
  std::free(data);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const bool up = kind == cudaMemcpyHostToDevice;
  if (!holds(runtime.allocations, up ? to : from, bytes)) return refuse("a copy is out of bounds on the device");
  if (!holds(runtime.pinned, up ? from : to, bytes))
    return refuse("a copy's host memory is not pinned, so it would wait");
  return queue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  if (!holds(runtime.allocations, to, bytes)) return refuse("a fill is out of bounds");
  return queue(stream, [=] { std::memset(to, byte, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new SimulatedStream{runtime.device, {}};
  runtime.streams.insert(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return run_until(stream, stream->done + stream->queue.size());
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = cudaStreamSynchronize(stream);
  runtime.streams.erase(stream);
  delete stream;
  return status;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new SimulatedEvent;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->done + stream->queue.size()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->stream ? run_until(event->stream, event->position) : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return queue(stream, [recorded = *event]() mutable { cudaEventSynchronize(&recorded); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream->capturing || !stream->queue.empty()) return refuse("a capture needs an idle stream here");
  stream->capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!std::exchange(stream->capturing, false)) return refuse("the stream is not being captured");
  *graph = new SimulatedGraph{std::exchange(stream->queue, {})};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* ready, cudaGraph_t graph, unsigned long long) {
  if (memory_bytes() - runtime.used < kGraphBytes) return cudaErrorMemoryAllocation;
  trace("instantiate");
  *ready = new SimulatedGraph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  trace("graph");
  cudaError_t status = cudaSuccess;
  for (const auto& node : ready->nodes) status = queue(stream, node);
  return status;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) { return cudaGraphDestroy(ready); }
