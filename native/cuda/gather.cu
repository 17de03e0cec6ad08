// Reading by index, and its gradient, adding by index, a thread to an element. Whole rows, as an embedding's are, are
// read 16 bytes to a thread. Bound by memory.
#include "cuda/pack.cuh"

namespace heed::cuda {
namespace {

struct Places {
  Index in_table, in_picks;
};

// Where the element `at` of picks[o, j, i] lies, and where in table[o, n, i] its index points, or −1 if out of range.
HEED_DEVICE Places look_up(const View& table, const View& picks, const View& index, Index at, FaultRecord* faults) {
  const Index row = at / index.shape[2], i = at - row * index.shape[2];
  const Index o = index.shape[0] == 1 ? 0 : row / index.shape[1], j = row - o * index.shape[1];
  const auto offset = [&](const View& of, Index n) {
    return o * of.strides[0] + n * of.strides[1] + i * of.strides[2];
  };
  const Index picked = index.at<int32_t>()[offset(index, j)];
  if (picked >= 0 && picked < table.shape[1]) return {offset(table, picked), offset(picks, j)};
  faults->raise(Fault::Kind::Index, picked, table.shape[1]);
  return {-1, offset(picks, j)};
}

// T is any type of the elements' size.
template <class T>
__global__ void gather_kernel(HEED_PARAMETER Gather k, Index count, FaultRecord* faults) {
  for (const Index at : each_thread(count)) {
    const auto [from, to] = look_up(k.x, k.y, k.index, at, faults);
    k.y.at<T>()[to] = from < 0 ? 0 : k.x.at<T>()[from];
  }
}

__global__ void gather_rows_kernel(HEED_PARAMETER Gather k, Index count, FaultRecord* faults) {
  const Index size = size_of(k.x.dtype), each = size == 4 ? 4 : 8;
  for (const Index chunk : each_thread(count)) {
    const auto [from, to] = look_up(k.x, k.y, k.index, chunk * each, faults);
    uint32_t words[4] = {};
    if (from >= 0) load_chunk(words, k.x.at<char>() + from * size);
    store_chunk(k.y.at<char>() + to * size, words);
  }
}

// Repeated indices add up in whatever order their threads arrive.
__global__ void scatter_add_kernel(HEED_PARAMETER ScatterAdd k, Index count, FaultRecord* faults) {
  for (const Index at : each_thread(count)) {
    const auto [to, from] = look_up(k.y, k.x, k.index, at, faults);
    if (to < 0) continue;
    if (k.x.dtype == DType::Int32) {
      const int32_t term = k.x.at<int32_t>()[from];
      const Index sum = Index(atomicAdd(k.y.at<int32_t>() + to, term)) + term;
      if (sum != int32_t(sum)) faults->raise(Fault::Kind::Overflow, 0, 0);
    } else {
      atomicAdd(k.y.at<float>() + to, get(k.x, from));
    }
  }
}

}  // namespace

void run(const Gpu& gpu, const Gather& k) {
  const Index size = size_of(k.x.dtype);
  const bool rows = k.index.strides[2] == 0 && in_packs(k.y, k.x);
  const Index count = rows ? k.y.count() * size / 16 : k.y.count();
  const auto kernel = rows        ? gather_rows_kernel
                      : size == 4 ? gather_kernel<uint32_t>
                      : size == 2 ? gather_kernel<uint16_t>
                                  : gather_kernel<uint8_t>;
  gpu.launch_each(kernel, count, k, count, gpu.faults);
}

void run(const Gpu& gpu, const ScatterAdd& k) {
  const Converted y(gpu, k.y, k.y.dtype == DType::Int32 ? DType::Int32 : DType::Float32);
  gpu.launch_each(scatter_add_kernel, k.x.count(), ScatterAdd{y, k.x, k.index}, k.x.count(), gpu.faults);
  y.write_back();
}

}  // namespace heed::cuda
