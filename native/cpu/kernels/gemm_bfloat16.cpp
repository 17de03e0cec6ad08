// Products of bfloat16 on AVX512-BF16 or AMX.
//
// Both take two neighbours in depth from each lane. Seen as one 32-bit element, such a pair goes through the blocking
// and packing of float32 unchanged, so all that is done here is to put the neighbours side by side.
#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {
namespace {

// An operand as pairs along its axis `deep`: in place if they lie so already, and otherwise interleaved into a copy.
class Pairs {
 public:
  Pairs(View x, int deep) : view(paired(x, deep)), copy_(in_place(x, deep) ? 0 : once(view).count()) {
    if (in_place(x, deep)) return;
    x = once(x);
    const int batch_axes = x.rank - 2, wide = 2 * x.rank - 3 - deep;
    const Index width = x.shape[wide], depth = view.shape[deep], step = x.strides[wide];
    view.data = copy_, view.strides[wide] = 1, view.strides[deep] = width;
    for (Index axis = batch_axes - 1, stride = width * depth; axis >= 0; stride *= x.shape[axis--]) {
      view.strides[axis] = x.strides[axis] == 0 ? 0 : stride;
    }
    parallel_each(x.count(batch_axes) * depth, width, [&](Index row) {
      const Index k = row % depth * 2;
      const uint16_t* const low = x.at<uint16_t>() + x.offset_of(row / depth, batch_axes) + k * x.strides[deep];
      const bool whole = k + 1 < x.shape[deep];
      const uint16_t* const high = whole ? low + x.strides[deep] : low;
      const uint32_t mask = whole ? ~0u : 0xffff;
      uint32_t* const to = copy_ + row * width;
      if (step == 1) {
        along<float>(width, [&](auto at) {
          const auto bits = [&](const uint16_t* from) {
            return Words::Raw(at(reinterpret_cast<const BFloat16*>(from)).raw);
          };
          at.set(reinterpret_cast<float*>(to), Vec<float>::Raw((bits(low) >> 16 | bits(high)) & mask));
        });
        return;
      }
      for (Index j = 0, n = width, by = step; j < n; ++j) to[j] = (low[j * by] | uint32_t(high[j * by]) << 16) & mask;
    });
  }

  View view;

 private:
  static bool in_place(const View& x, int deep) {
    Index odd = x.shape[deep] | reinterpret_cast<uintptr_t>(x.data) / 2;
    for (int axis = 0; axis < x.rank; ++axis) odd |= axis == deep ? x.strides[axis] != 1 : x.strides[axis];
    return odd % 2 == 0;
  }

  static View paired(View x, int deep) {
    x.dtype = DType::Float32, x.shape[deep] = ceil_div(x.shape[deep], 2);
    for (int axis = 0; axis < x.rank; ++axis) x.strides[axis] = axis == deep ? 1 : ceil_div(x.strides[axis], 2);
    return x;
  }

  // A matrix that a whole batch shares is copied once.
  static View once(View x) {
    for (int axis = 0; axis < x.rank - 2; ++axis)
      x.shape[axis] = x.strides[axis] ? x.shape[axis] : least(1, x.shape[axis]);
    return x;
  }

  const Scratch<uint32_t> copy_;
};

}  // namespace

bool try_bfloat16(const Gemm& k) {
  if (!multiplies_bfloat16() || k.a.dtype != DType::BFloat16 || k.b.dtype != DType::BFloat16) return false;
  const Pairs a(k.a, k.a.rank - 1), b(k.b, k.b.rank - 2);
  run_paired({k.c, a.view, b.view, k.bias, k.activation, k.accumulate, k.operand});
  return true;
}

}  // namespace heed::cpu::HEED_ISA
