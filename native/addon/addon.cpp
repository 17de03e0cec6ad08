// The functions that JavaScript sees, declared in src/native/addon.ts. Each JavaScript thread has its own Addon.
#include <napi.h>

#include <optional>

#include "addon/signatures.h"
#include "cpu/device.h"
#include "cpu/thread_pool.h"

namespace heed {
namespace {

using Arguments = const Napi::CallbackInfo&;

double number(Napi::Value value) { return value.As<Napi::Number>().DoubleValue(); }

// The bytes of a typed array. One whose buffer has been detached has none.
struct HostBytes {
  void* data = nullptr;
  size_t size = 0;
  napi_typedarray_type type;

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
  Addon(Napi::Env env, Napi::Object exports) {
    std::vector<const char*> kernels;
    for (const Signature& signature : signatures()) kernels.push_back(signature.name);
#define HEED_X(name, domain, expression) #name,
    const char* const functions[] = {HEED_FUNCTIONS(HEED_X)};
#undef HEED_X
    exports["kernels"] = strings(env, kernels);
    exports["functions"] = strings(env, functions);
    exports["instructionSets"] = strings(env, cpu::instruction_sets());
    exports["maxThreads"] = cpu::kMaxThreads;
    exports["builder"] = HEED_BUILDER;
#ifdef __clang__
    exports["compiler"] = __VERSION__;
#else
    exports["compiler"] = "GCC " __VERSION__;
#endif
    define<&Addon::open>(exports, "open");
    define<&Addon::set_threads>(exports, "setThreads");
    define<&Addon::allocate>(exports, "allocate");
    define<&Addon::release>(exports, "release");
    define<&Addon::upload>(exports, "upload");
    define<&Addon::download>(exports, "download");
    define<&Addon::launch>(exports, "launch");
    define<&Addon::synchronize>(exports, "synchronize");
    define<&Addon::memory>(exports, "memory");
    define<&Addon::reset_peak>(exports, "resetPeak");
  }

 private:
  using Method = Napi::Value (Addon::*)(Arguments);

  // No C++ exception gets past here: each becomes a JavaScript one, with a `fault` if TypeScript is to word it.
  template <Method method>
  static Napi::Value guarded(Arguments info) {
    try {
      Addon& addon = *static_cast<Addon*>(info.Data());
      require(addon.device_ || method == &Addon::open, "no device is open");
      return (addon.*method)(info);
    } catch (const Napi::Error&) {
      throw;
    } catch (const Fault& fault) {
      throw error(info.Env(), fault);
    } catch (const std::bad_alloc&) {
      throw error(info.Env(), {"memory", 0, 0});
    } catch (const std::exception& exception) {
      throw Napi::Error::New(info.Env(), std::string("heed addon: ") + exception.what());
    }
  }

  static Napi::Error error(Napi::Env env, Fault fault) {
    Napi::Error error = Napi::Error::New(env, std::string("heed addon: bad ") + fault.kind);
    error.Set("fault", fault.kind);
    error.Set("value", double(fault.value));
    error.Set("limit", double(fault.limit));
    return error;
  }

  template <Method method>
  void define(Napi::Object exports, const char* name) {
    exports[name] = Napi::Function::New<guarded<method>>(exports.Env(), name, this);
  }

  Napi::Value open(Arguments info) {
    if (!device_) {
      device_ = cpu::open_device(info[0].As<Napi::String>());
      buffers_.emplace(info.Env(), *device_);
    }
    return {};
  }

  Napi::Value set_threads(Arguments info) {
    cpu::set_thread_count(int(whole_number(number(info[0]), 1, cpu::kMaxThreads)));
    return {};
  }

  Napi::Value allocate(Arguments info) {
    require(info[0].IsObject(), "expected an owner");
    return Napi::Number::New(info.Env(), buffers_->allocate(info[0].As<Napi::Object>(), whole_number(number(info[1]))));
  }

  Napi::Value release(Arguments info) {
    buffers_->release(number(info[0]));
    return {};
  }

  // The device's side of a transfer whose arguments are (handle, byte offset, typed array).
  void* span(Arguments info, size_t bytes) const {
    const Buffers::Buffer& buffer = buffers_->find(number(info[0]));
    const size_t offset = whole_number(number(info[1]));
    require(offset + bytes <= buffer.bytes, "a transfer overruns its buffer");
    return static_cast<char*>(buffer.block.data) + offset;
  }

  Napi::Value upload(Arguments info) {
    const HostBytes host(info[2]);
    if (host.size > 0) device_->upload(span(info, host.size), host.data, host.size);
    return {};
  }

  Napi::Value download(Arguments info) {
    const HostBytes host(info[2]);
    if (host.size > 0) device_->download(host.data, span(info, host.size), host.size);
    return {};
  }

  Napi::Value launch(Arguments info) {
    const HostBytes host(info[0]);
    require(host.type == napi_float64_array, "expected a Float64Array");
    Reader reader(static_cast<double*>(host.data), whole_number(number(info[1]), 0, host.size / 8), *buffers_);
    const Kernel kernel = signatures()[whole_number(reader.number(), 0, signatures().size() - 1)].read(reader);
    reader.finish();
    device_->launch(kernel);
    return {};
  }

  Napi::Value synchronize(Arguments) {
    device_->synchronize();
    return {};
  }

  Napi::Value memory(Arguments info) {
    buffers_->sweep();
    Napi::Object result = Napi::Object::New(info.Env());
    result["liveBytes"] = double(buffers_->live_bytes);
    result["peakBytes"] = double(buffers_->peak_bytes);
    result["cachedBytes"] = double(device_->memory().cached_bytes());
    return result;
  }

  Napi::Value reset_peak(Arguments) {
    buffers_->sweep();
    buffers_->peak_bytes = buffers_->live_bytes;
    return {};
  }

  std::unique_ptr<Device> device_;
  std::optional<Buffers> buffers_;
};

}  // namespace
}  // namespace heed

using HeedAddon = heed::Addon;
NODE_API_NAMED_ADDON(heed, HeedAddon)
