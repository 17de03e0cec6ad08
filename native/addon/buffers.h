// The blocks of device memory that one JavaScript thread holds, each known to it by a number.
//
// A block that nobody releases is reclaimed once its owner, a JavaScript object, has been collected. Finalizers do not
// run inside a synchronous loop, but weak references are cleared there, so those are swept before the pool grows.
#pragma once

#include <napi.h>

#include <memory>
#include <vector>

#include "addon/recording.h"
#include "core/device.h"

namespace heed {

// An open device, and the bytes of its buffers.
struct Place {
  std::unique_ptr<Device> device;
  size_t live_bytes = 0, peak_bytes = 0;
};

class Buffers {
 public:
  struct Buffer {
    Place* place = nullptr;
    Block block;
    size_t bytes = 0;
    napi_ref owner = nullptr;              // weak; null while the slot is free
    uint32_t generation = 0;               // tells a slot's present handle from its earlier ones
    std::unique_ptr<Recording> recording;  // a buffer may carry one, which is then reclaimed as memory is
  };

  explicit Buffers(Napi::Env env) : env_(env) {}
  ~Buffers();

  // Returns a handle, which is never 0. Throws std::bad_alloc.
  double allocate(Place& place, Napi::Object owner, size_t bytes);
  void release(double handle);
  // Throws unless the handle is live.
  const Buffer& find(double handle) const;
  void attach(double handle, std::unique_ptr<Recording> recording);
  // Releases the blocks whose owners have been collected.
  void sweep();
  // Lets the collector hear again of heights that it has heard of before.
  void forget_peak() { report(live_bytes_); }

 private:
  size_t slot_of(double handle) const;
  void release_slot(size_t slot);
  bool is_cleared(napi_ref reference) const;
  void report(size_t bytes);

  Napi::Env env_;
  std::vector<Buffer> slots_;
  std::vector<size_t> free_slots_;
  Napi::ObjectReference canary_;  // to an object that nothing holds: cleared means that a collection has run
  size_t live_bytes_ = 0, reported_bytes_ = 0;  // on all devices
};

}  // namespace heed
