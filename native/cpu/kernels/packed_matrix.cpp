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
  int32_t* const whole = reinterpret_cast<int32_t*>(words);
  for (Index k = 0; k < n; k += m.block) {
    *m.scales.at<float>(row / W, k / m.block, row % W) = quantise(whole + k / 4, x + k, least(m.block, n - k)).scale;
  }
  for (Index k = 0; k < m.words.shape[1]; ++k) whole[k] ^= int32_t(0x80808080);  // adds kWeightOffset to each byte
}

void read_row(const PackedMatrix& m, float* y, Index row, Index n) {
  const uint32_t* const words = m.words.at<uint32_t>(row / W, 0, row % W);
  if (m.format != Format::Int8) {
    const bool halves = m.format == Format::BFloat16;
    for (Index k = 0; k < n; ++k) y[k] = bit_cast<float>(halves ? words[k / 2 * W] >> k % 2 * 16 << 16 : words[k * W]);
    return;
  }
  for (Index k = 0; k < n; k += kGroup) {
    float values[kGroup];
    for (Index j = 0; j < kGroup; ++j) {
      values[j] = int32_t(words[(k / 4 + j % kGroupWords) * W] >> j / kGroupWords * 8 & 0xff) - kWeightOffset;
    }
    Group group;
    std::memcpy(group, values, sizeof group);
    hadamard(group);
    for (int i = 0; i < kGroupVectors; ++i)
      group[i] *= scrambler(i) * *m.scales.at<float>(row / W, k / m.block, row % W);
    std::memcpy(y + k, group, least(kGroup, n - k) * sizeof *y);
  }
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
    read_row(k.matrix, k.y.at<float>(i), row, k.y.shape[1]);
  });
}

}  // namespace heed::cpu::HEED_ISA
