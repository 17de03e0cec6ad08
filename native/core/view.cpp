#include "core/view.h"

namespace heed {

void coalesce(View* views, int count) {
  View* const end = views + count;
  int rank = 0;
  for (int axis = 0; axis < views->rank; ++axis) {
    const Index size = views->shape[axis];
    if (size == 1) continue;
    bool merges = rank > 0;
    for (View* v = views; v < end && merges; ++v) merges = v->strides[rank - 1] == v->strides[axis] * size;
    const Index merged = merges ? views->shape[--rank] * size : size;
    for (View* v = views; v < end; ++v) {
      v->shape[rank] = merged;
      v->strides[rank] = v->strides[axis];
    }
    ++rank;
  }
  for (View* v = views; v < end; ++v) {
    if (rank == 0) v->shape[0] = v->strides[0] = 1;
    v->rank = rank > 0 ? rank : 1;
  }
}

}  // namespace heed
