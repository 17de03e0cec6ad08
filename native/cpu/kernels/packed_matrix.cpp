// Into the panels of a PackedMatrix, and rows out of them again. Bound by memory.
#include "cpu/kernels/int8.h"
#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index W = PackedMatrix::kPanel;
using Format = PackedMatrix::Format;

// One row of the matrix as words, which start as zeros.
void write_row(const PackedMatrix& m, float* words, Index row, const float* x, Index n) {
  if (m.format == Format::Float32) return void(std::memcpy(words, x, n * sizeof *x));
  if (m.format == Format::BFloat16) {
    return along<float>(n, [&](auto at) { at.set(reinterpret_cast<BFloat16*>(words), at(x)); });
  }
  int8_t* const bytes = reinterpret_cast<int8_t*>(words);
  for (Index k = 0; k < n; k += m.block) {
    *m.scales.at<float>(row / W, k / m.block, row % W) = quantise(bytes + k, x + k, least(m.block, n - k)).scale;
  }
  for (Index k = 0; k < 4 * m.words.shape[1]; ++k) bytes[k] ^= int8_t(-kWeightOffset);
}

float read(const PackedMatrix& m, Index row, Index k) {
  const auto word = [&](Index each) { return *m.words.at<uint32_t>(row / W, k / each, row % W); };
  if (m.format == Format::Float32) return bit_cast<float>(word(1));
  if (m.format == Format::BFloat16) return bit_cast<float>(word(2) >> k % 2 * 16 << 16);
  const int32_t byte = int32_t(word(4) >> k % 4 * 8 & 0xff) - kWeightOffset;
  return float(byte) * *m.scales.at<float>(row / W, k / m.block, row % W);
}

}  // namespace

void run(const Pack& k) {
  const PackedMatrix& m = k.matrix;
  const Index depth = m.words.shape[1], stride = depth + kLanes<float>, n = k.x.shape[1];
  parallel_each(m.words.shape[0], W * n, [&](Index panel) {
    const Scratch<float> rows(W * stride), nothing(n);
    clear(rows.get(), W * stride), clear(nothing.get(), n);
    for (Index i = 0, row = panel * W; i < W; ++i, ++row) {
      write_row(m, rows + i * stride, row, row < k.x.shape[0] ? k.x.at<float>(row) : nothing.get(), n);
    }
    pack(m.words.at<float>(panel), W, Matrix<float>{rows, 1, stride}, depth, W);
  });
}

void run(const Unpack& k) {
  parallel_each(k.y.shape[0], 8 * k.y.shape[1], [&](Index i) {
    const Index row = *k.ids.at<int32_t>(i);
    if (row < 0 || row >= k.rows) throw Fault{Fault::Kind::Index, row, k.rows};
    for (Index j = 0; j < k.y.shape[1]; ++j) *k.y.at<float>(i, j) = read(k.matrix, row, j);
  });
}

}  // namespace heed::cpu::HEED_ISA
