#include "addon/buffers.h"

#include <algorithm>
#include <stdexcept>

namespace heed {
namespace {

// A handle is 1 + slot + generation · kSlots, which a double holds exactly.
constexpr uint64_t kSlots = 1 << 28, kGenerations = 1 << 24;

}  // namespace

Buffers::~Buffers() {
  for (Buffer& buffer : slots_) {
    if (!buffer.owner) continue;
    napi_delete_reference(env_, buffer.owner);
    device_.memory().release(buffer.block);
  }
}

double Buffers::allocate(Napi::Object owner, size_t bytes) {
  if (free_slots_.empty()) {
    if (slots_.size() == kSlots) throw std::bad_alloc();
    slots_.emplace_back();
    free_slots_.push_back(slots_.size() - 1);
  }
  Block block = device_.memory().reuse(bytes);
  if (!block.data) {
    if (canary_.IsEmpty() || is_cleared(canary_)) sweep();
    block = device_.memory().allocate(bytes);
  }
  const size_t slot = free_slots_.back();
  Buffer& buffer = slots_[slot];
  if (napi_create_reference(env_, owner, 0, &buffer.owner) != napi_ok) {
    device_.memory().release(block);
    throw Napi::Error::New(env_);
  }
  free_slots_.pop_back();
  buffer.block = block, buffer.bytes = bytes;
  live_bytes += bytes;
  peak_bytes = std::max(peak_bytes, live_bytes);
  // The collector hears only of new heights. A loop that frees what it makes then causes no collections, and one that
  // does not is soon collected.
  if (live_bytes > reported_bytes_) report(live_bytes);
  return double(1 + slot + buffer.generation * kSlots);
}

size_t Buffers::slot_of(double handle) const {
  if (handle >= 1 && handle <= double(kSlots * kGenerations)) {
    const uint64_t code = uint64_t(handle) - 1, slot = code % kSlots;
    if (slot < slots_.size() && slots_[slot].owner && slots_[slot].generation == code / kSlots) return slot;
  }
  throw std::invalid_argument("no such buffer");
}

const Buffers::Buffer& Buffers::find(double handle) const { return slots_[slot_of(handle)]; }

void Buffers::release(double handle) { release_slot(slot_of(handle)); }

void Buffers::release_slot(size_t slot) {
  Buffer& buffer = slots_[slot];
  napi_delete_reference(env_, buffer.owner);
  buffer.owner = nullptr;
  buffer.generation = (buffer.generation + 1) % kGenerations;
  live_bytes -= buffer.bytes;
  device_.memory().release(buffer.block);
  free_slots_.push_back(slot);
}

bool Buffers::is_cleared(napi_ref reference) const {
  const Napi::HandleScope scope(env_);
  napi_value value = nullptr;
  return napi_get_reference_value(env_, reference, &value) == napi_ok && !value;
}

void Buffers::sweep() {
  const size_t before = live_bytes;
  for (size_t slot = 0; slot < slots_.size(); ++slot) {
    if (slots_[slot].owner && is_cleared(slots_[slot].owner)) release_slot(slot);
  }
  canary_ = Napi::Weak(Napi::Object::New(env_));
  if (live_bytes < before) report(live_bytes);
}

void Buffers::report(size_t bytes) {
  int64_t total;
  napi_adjust_external_memory(env_, int64_t(bytes) - int64_t(reported_bytes_), &total);
  reported_bytes_ = bytes;
}

}  // namespace heed
