// Reading by index, and its gradient, adding by index, a thread to an element. Bound by memory.
#include "cuda/common.cuh"

namespace heed::cuda {
namespace {

// Where in `table`[o, n, i] the element `at` of index[o, j, i] points, or −1 if that is out of range.
HEED_DEVICE Index look_up(const View& table, const View& index, Index at, FaultRecord* faults) {
  const Index i = at % index.shape[2], o = at / index.shape[2] / index.shape[1];
  const Index picked = index.at<int32_t>()[index.offset_of(at, 3)];
  if (picked >= 0 && picked < table.shape[1])
    return o * table.strides[0] + picked * table.strides[1] + i * table.strides[2];
  faults->raise(Fault::Kind::Index, picked, table.shape[1]);
  return -1;
}

// T is any type of the elements' size.
template <class T>
__global__ void gather_kernel(HEED_PARAMETER Gather k, FaultRecord* faults) {
  for (const Index at : each_thread(k.y.count())) {
    const Index from = look_up(k.x, k.index, at, faults);
    k.y.at<T>()[k.y.offset_of(at, 3)] = from < 0 ? 0 : k.x.at<T>()[from];
  }
}

// Repeated indices add up in whatever order their threads arrive.
__global__ void scatter_add_kernel(HEED_PARAMETER ScatterAdd k, FaultRecord* faults) {
  for (const Index at : each_thread(k.x.count())) {
    const Index to = look_up(k.y, k.index, at, faults);
    if (to >= 0) atomicAdd(k.y.at<float>() + to, get(k.x, k.x.offset_of(at, 3)));
  }
}

}  // namespace

void run(const Gpu& gpu, const Gather& k) {
  const Index size = size_of(k.x.dtype);
  const auto kernel = size == 4   ? gather_kernel<uint32_t>
                      : size == 2 ? gather_kernel<uint16_t>
                                  : gather_kernel<uint8_t>;
  gpu.launch_each(kernel, k.y.count(), k, gpu.faults);
}

void run(const Gpu& gpu, const ScatterAdd& k) {
  const Converted y(gpu, k.y, DType::Float32);
  gpu.launch_each(scatter_add_kernel, k.x.count(), ScatterAdd{y, k.x, k.index}, gpu.faults);
  y.write_back();
}

}  // namespace heed::cuda
