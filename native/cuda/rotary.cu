// Rotary positions, a thread to one pair of one token, which computes its angle once for all heads. Bound by memory.
#include "cuda/common.cuh"

namespace heed::cuda {
namespace {

// A token has a slot for each pair, and then one for each element that is not turned.
__global__ void rotary_kernel(HEED_PARAMETER Rotary k, Index slots, Index count) {
  const int axes = k.positions.rank;
  const Index pairs = k.pairs();
  for (const Index at : each_thread(count)) {
    const Index token = at / slots, p = at - token * slots;
    Index from = k.x.offset_of(token, axes), to = k.y.offset_of(token, axes);
    const Index first = p >= pairs      ? pairs + p
                        : k.interleaved ? 2 * p
                                        : p,
                second = first + (k.interleaved ? 1 : pairs);
    float sine = 0, cosine = 1;
    if (p < pairs) {
      const float frequency = k.frequencies ? get(k.frequencies, p) : powf(float(k.base), -float(p) / float(pairs));
      const float angle = float(k.positions.at<int32_t>()[k.positions.offset_of(token, axes)]) * frequency;
      sine = k.inverse ? -sinf(angle) : sinf(angle), cosine = cosf(angle);
    }
    for (Index head = 0; head < k.x.shape[axes]; ++head, from += k.x.strides[axes], to += k.y.strides[axes]) {
      const float a = get(k.x, from + first), b = p < pairs ? get(k.x, from + second) : 0;
      put(k.y, to + first, a * cosine - b * sine);
      if (p < pairs) put(k.y, to + second, b * cosine + a * sine);
    }
  }
}

}  // namespace

void run(const Gpu& gpu, const Rotary& k) {
  const Index slots = k.x.shape[k.x.rank - 1] - k.pairs(), count = k.positions.count() * slots;
  gpu.launch_each(rotary_kernel, count, k, slots, count);
}

}  // namespace heed::cuda
