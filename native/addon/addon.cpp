// The functions that JavaScript sees, declared in src/native/addon.ts. Each JavaScript thread has its own Addon.
#include <napi.h>

#include <chrono>
#include <map>

#include "addon/pin.h"
#include "addon/signatures.h"
#include "collective/collective.h"
#include "cpu/device.h"
#include "cpu/host.h"
#include "cpu/thread_pool.h"
#include "cuda/device.h"

namespace heed {
namespace {

using Arguments = const Napi::CallbackInfo&;

// A cached block that lies unused for this long goes back to the system. Far longer than a step, so none does in a
// loop.
constexpr double kAgingSeconds = 20;

double number(Napi::Value value) { return value.As<Napi::Number>().DoubleValue(); }

// The bytes of a typed array. One whose buffer has been detached has none.
struct HostBytes {
  void* data = nullptr;
  size_t size = 0;
  napi_typedarray_type type = napi_int8_array;  // Node leaves this alone for a kind that it has no name for

  explicit HostBytes(Napi::Value array) {
    const napi_status status = napi_get_typedarray_info(array.Env(), array, &type, &size, &data, nullptr, nullptr);
    require(status == napi_ok, "expected a typed array");
    require(type == napi_float64_array || type == napi_float32_array || type == napi_int32_array ||
                type == napi_uint8_array,
            "unsupported typed array");
    size *= type == napi_float64_array ? 8 : type == napi_uint8_array ? 1 : 4;
  }
};

template <class Names>
Napi::Array strings(Napi::Env env, const Names& names) {
  Napi::Array array = Napi::Array::New(env);
  for (const auto& name : names) array.Set(array.Length(), name);
  return array;
}

class Addon : public Napi::Addon<Addon> {
 public:
  Addon(Napi::Env env, Napi::Object exports) : buffers_(env) {
    std::vector<const char*> kernels, gpu_kernels;
    for (const Signature& signature : signatures()) {
      kernels.push_back(signature.name);
      if (!signature.cpu_only) gpu_kernels.push_back(signature.name);
    }
#define HEED_X(name, domain, expression) #name,
    const char* const functions[] = {HEED_FUNCTIONS(HEED_X)};
#undef HEED_X
    exports["kernels"] = strings(env, kernels);
    exports["gpuKernels"] = strings(env, gpu_kernels);
    exports["functions"] = strings(env, functions);
    exports["instructionSets"] = strings(env, cpu::instruction_sets());
    exports["fastBfloat16"] = cpu::features().fast_avx512_bf16 || cpu::has_amx();
    exports["maxThreads"] = cpu::kMaxThreads;
    exports["performanceCores"] = cpu::performance_cores();
    exports["agingSeconds"] = kAgingSeconds;
    exports["builder"] = HEED_BUILDER;
#ifdef __clang__
    exports["compiler"] = __VERSION__;
#else
    exports["compiler"] = "GCC " __VERSION__;
#endif
    exports["cudaVersion"] = cuda::built_with();
    define<&Addon::open_cpu>(exports, "openCpu");
    define<&Addon::survey_gpus>(exports, "surveyGpus");
    define<&Addon::open_gpu>(exports, "openGpu");
    define<&Addon::set_threads>(exports, "setThreads");
    define<&Addon::allocate>(exports, "allocate");
    define<&Addon::release>(exports, "release");
    define<&Addon::transfer<true>>(exports, "upload");
    define<&Addon::transfer<false>>(exports, "download");
    define<&Addon::launch>(exports, "launch");
    define<&Addon::compile>(exports, "compile");
    define<&Addon::replay>(exports, "replay");
    define<&Addon::synchronize>(exports, "synchronize");
    define<&Addon::memory>(exports, "memory");
    define<&Addon::reset_peak>(exports, "resetPeak");
    define<&Addon::release_memory>(exports, "releaseMemory");
    define<&Addon::age_memory>(exports, "ageMemory");
    define<&Addon::join_ranks>(exports, "joinRanks");
    define<&Addon::leave_ranks>(exports, "leaveRanks");
    define<&Addon::lock_file>(exports, "lockFile");
    define<&Addon::pin_library>(exports, "pinLibrary");
  }

 private:
  using Method = Napi::Value (Addon::*)(Arguments);

  // No C++ exception gets past here: each becomes a JavaScript one, with a `fault` if TypeScript is to word it.
  template <Method method>
  static Napi::Value guarded(Arguments info) {
    try {
      return (static_cast<Addon*>(info.Data())->*method)(info);
    } catch (const Napi::Error&) {
      throw;
    } catch (const Fault& fault) {
      throw error(info.Env(), fault);
    } catch (const std::bad_alloc&) {
      throw error(info.Env(), {Fault::Kind::Memory, 0, 0});
    } catch (const std::exception& exception) {
      throw Napi::Error::New(info.Env(), std::string("heed addon: ") + exception.what());
    }
  }

  static Napi::Error error(Napi::Env env, Fault fault) {
    const char* const kinds[] = {"index", "target", "keyLength", "offset", "sentenceLength", "memory", "overflow"};
    Napi::Error error = Napi::Error::New(env, std::string("heed addon: bad ") + kinds[int(fault.kind)]);
    error.Set("fault", kinds[int(fault.kind)]);
    error.Set("value", double(fault.value));
    error.Set("limit", double(fault.limit));
    return error;
  }

  template <Method method>
  void define(Napi::Object exports, const char* name) {
    exports[name] = Napi::Function::New<guarded<method>>(exports.Env(), name, this);
  }

  // Devices are numbered: the CPU is −1, and each GPU has its ordinal.
  static int device_number(Napi::Value value) { return int(whole_number(number(value), -1, 1024)); }

  Place& place(Napi::Value value) {
    const auto found = places_.find(device_number(value));
    require(found != places_.end(), "that device is not open");
    return found->second;
  }

  Napi::Value open_cpu(Arguments info) {
    if (!places_.count(-1)) places_.emplace(-1, Place{cpu::open_device(info[0].As<Napi::String>())});
    return {};
  }

  Napi::Value survey_gpus(Arguments info) {
    const cuda::Survey survey = cuda::survey();
    Napi::Object result = Napi::Object::New(info.Env());
    Napi::Array cards = Napi::Array::New(info.Env());
    for (const cuda::Card& card : survey.cards) {
      Napi::Object entry = Napi::Object::New(info.Env());
      entry["name"] = card.name;
      entry["architecture"] = 10 * card.major + card.minor;
      entry["totalBytes"] = double(card.bytes);
      cards.Set(cards.Length(), entry);
    }
    result["status"] = survey.status;
    result["detail"] = survey.detail;
    result["cards"] = cards;
    return result;
  }

  Napi::Value open_gpu(Arguments info) {
    const int ordinal = device_number(info[0]);
    require(ordinal >= 0, "expected a GPU's ordinal");
    if (!places_.count(ordinal))
      places_.emplace(ordinal, Place{cuda::open_device(ordinal, info[1].As<Napi::Boolean>())});
    return {};
  }

  Napi::Value set_threads(Arguments info) {
    cpu::set_thread_count(int(whole_number(number(info[0]), 1, cpu::kMaxThreads)));
    return {};
  }

  Napi::Value allocate(Arguments info) {
    require(info[0].IsObject(), "expected an owner");
    const double handle = buffers_.allocate(place(info[2]), info[0].As<Napi::Object>(), whole_number(number(info[1])));
    return Napi::Number::New(info.Env(), handle);
  }

  Napi::Value release(Arguments info) {
    buffers_.release(number(info[0]));
    return {};
  }

  // The arguments of both transfers are (handle, byte offset, typed array).
  template <bool Up>
  Napi::Value transfer(Arguments info) {
    const Buffers::Buffer& buffer = buffers_.find(number(info[0]));
    const HostBytes host(info[2]);
    if (host.size == 0) return {};
    const size_t offset = whole_number(number(info[1]));
    require(offset + host.size <= buffer.bytes, "a transfer overruns its buffer");
    char* const there = static_cast<char*>(buffer.block.data) + offset;
    Device& device = *buffer.place->device;
    Up ? device.upload(there, host.data, host.size) : device.download(host.data, there, host.size);
    return {};
  }

  Napi::Value launch(Arguments info) {
    void* data = nullptr;
    size_t bytes = 0;
    require(napi_get_arraybuffer_info(info.Env(), info[0], &data, &bytes) == napi_ok, "expected an ArrayBuffer");
    Reader reader(static_cast<double*>(data), whole_number(number(info[1]), 0, bytes / 8), buffers_);
    const Kernel kernel = read_kernel(reader);
    reader.finish().launch(kernel);
    if (++launches_ % 64 == 0) age(kAgingSeconds);
    return {};
  }

  // The arguments are the handle that is to carry the recording, and its commands.
  Napi::Value compile(Arguments info) {
    const HostBytes host(info[1]);
    require(host.type == napi_float64_array, "expected a Float64Array");
    const double handle = number(info[0]);
    buffers_.attach(handle, std::make_unique<Recording>(static_cast<double*>(host.data), host.size / 8, buffers_));
    return {};
  }

  Napi::Value replay(Arguments info) {
    const auto& recording = buffers_.find(number(info[0])).recording;
    require(bool(recording), "no such recording");
    recording->replay(buffers_);
    age(kAgingSeconds);
    return {};
  }

  Napi::Value synchronize(Arguments) {
    for (auto& [number, place] : places_) place.device->synchronize();
    return {};
  }

  Napi::Value memory(Arguments info) {
    const Place& asked = place(info[0]);
    buffers_.sweep();
    Napi::Object result = Napi::Object::New(info.Env());
    result["liveBytes"] = double(asked.live_bytes);
    result["peakBytes"] = double(asked.peak_bytes);
    result["cachedBytes"] = double(asked.device->memory().cached_bytes());
    return result;
  }

  Napi::Value reset_peak(Arguments) {
    buffers_.sweep();
    for (auto& [number, place] : places_) place.peak_bytes = place.live_bytes;
    return {};
  }

  // Calls `shrink` on each pool of one device, or of all, once the blocks of collected tensors are back in them.
  template <class F>
  void shrink_pools(const Place* only, const F& shrink) {
    buffers_.sweep();
    size_t freed = 0;
    for (auto& [number, place] : places_) {
      if (only && only != &place) continue;
      freed += shrink(place.device->memory());
      if (number < 0) freed += shrink(cpu::workspace_pool());
    }
    if (freed == 0) return;
    buffers_.forget_peak();
    cpu::return_free_pages();
  }

  Napi::Value release_memory(Arguments info) {
    shrink_pools(info[0].IsUndefined() ? nullptr : &place(info[0]), [](MemoryPool& pool) { return pool.clear(); });
    return {};
  }

  // A timer calls this while JavaScript is idle, and launches do while it is busy.
  void age(double seconds) {
    const auto now = std::chrono::steady_clock::now();
    if (std::chrono::duration<double>(now - aged_).count() < seconds) return;
    aged_ = now;
    shrink_pools(nullptr, [](MemoryPool& pool) { return pool.age(); });
  }

  Napi::Value age_memory(Arguments info) {
    age(number(info[0]));
    return {};
  }

  Napi::Value join_ranks(Arguments info) {
    const std::string library = info[0].As<Napi::String>();
    const collective::Ranks& ranks = collective::join(library, info[1].As<Napi::Boolean>());
    Napi::Object result = Napi::Object::New(info.Env());
    result["rank"] = ranks.rank;
    result["size"] = ranks.size;
    result["localRank"] = ranks.local_rank;
    result["localSize"] = ranks.local_size;
    result["sharers"] = ranks.sharers;
    return result;
  }

  Napi::Value leave_ranks(Arguments) {
    collective::ranks().leave();
    return {};
  }

  Napi::Value lock_file(Arguments info) {
    const int file = int(whole_number(number(info[0]), 0, 1 << 30));
    return Napi::Boolean::New(info.Env(), cpu::lock_file(file));
  }

  Napi::Value pin_library(Arguments info) {
    heed::pin_library(info[0].As<Napi::String>());
    return {};
  }

  size_t launches_ = 0;
  std::chrono::steady_clock::time_point aged_ = std::chrono::steady_clock::now();
  std::map<int, Place> places_;
  Buffers buffers_;  // after the devices, so that it is destroyed before them
};

}  // namespace
}  // namespace heed

using HeedAddon = heed::Addon;
NODE_API_NAMED_ADDON(heed, HeedAddon)
