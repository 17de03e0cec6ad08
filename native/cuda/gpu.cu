#include <stdexcept>
#include <string>

#include "cuda/gpu.cuh"

namespace heed::cuda {

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not report it again
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

Temporary::Temporary(const Gpu& gpu, DType type, std::initializer_list<Index> extents) : gpu_(gpu) {
  dtype = type;
  for (const Index extent : extents) strides[rank] = 1, shape[rank++] = extent;
  block_ = gpu.memory.allocate(make_dense(*this) * size_of(dtype));
  data = block_.data;
}

Converted::Converted(const Gpu& gpu, const View& view, DType wanted) : View(view), gpu_(gpu), original_(view) {
  if (!view || view.dtype == wanted) return;
  block_ = gpu.memory.allocate(make_dense(*this) * size_of(wanted));
  data = block_.data, dtype = wanted;
  run(gpu, copy_of(*this, original_));
}

Converted::~Converted() {
  if (block_.data) gpu_.memory.release(block_);
}

void Converted::write_back() const {
  if (block_.data) run(gpu_, copy_of(original_, *this));
}

}  // namespace heed::cuda
