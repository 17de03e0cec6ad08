// A strided window on device memory: all that a kernel knows of a tensor.
#pragma once

#include "core/dtype.h"

namespace heed {

constexpr int kMaxRank = 8;

struct View {
  void* data = nullptr;  // null for an optional operand that was left out
  DType dtype = DType::Float32;
  int rank = 0;
  Index shape[kMaxRank] = {};
  Index strides[kMaxRank] = {};  // in elements; 0 broadcasts, and only a Map's first input has negative ones

  HEED_INLINE explicit operator bool() const { return data != nullptr; }

  // The number of elements in the first `axes` axes.
  HEED_INLINE Index count(int axes) const {
    Index n = 1;
    for (int axis = 0; axis < axes; ++axis) n *= shape[axis];
    return n;
  }
  HEED_INLINE Index count() const { return count(rank); }

  // Where the i-th of those elements lies, in row-major order.
  HEED_INLINE Index offset_of(Index i, int axes) const {
    Index offset = 0;
    for (int axis = axes - 1; axis > 0; i /= shape[axis--]) offset += i % shape[axis] * strides[axis];
    return axes > 0 ? offset + i * strides[0] : 0;
  }

  // The address at the given leading indices, or null if the view is absent.
  template <class T, class... Indices>
  HEED_INLINE T* at(Indices... indices) const {
    [[maybe_unused]] int axis = 0;
    Index offset = 0;
    ((offset += Index(indices) * strides[axis++]), ...);
    return data ? static_cast<T*>(data) + offset : nullptr;
  }
};

// Rewrites views of one shape with the fewest axes that walk the same elements, and at least one.
void coalesce(View* views, int count);

// Gives a view row-major strides, but leaves its broadcast axes as they are. Returns how many elements it then spans.
Index make_dense(View& view);

// The view with a new axis of size 1 at `axis`.
View with_unit_axis(View view, int axis);

}  // namespace heed
