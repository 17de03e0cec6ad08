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

Index make_dense(View& view) {
  Index size = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (view.strides[axis] == 0) continue;
    view.strides[axis] = size;
    size *= most(1, view.shape[axis]);
  }
  return size;
}

View with_unit_axis(View view, int axis) {
  for (int i = view.rank++; i > axis; --i) view.shape[i] = view.shape[i - 1], view.strides[i] = view.strides[i - 1];
  view.shape[axis] = 1;
  return view;
}

}  // namespace heed
