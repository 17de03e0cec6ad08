// Operands for AVX512-BF16 and AMX, which take two bfloat16s that are neighbours in depth from each lane. Seen as one
// 32-bit element, such a pair goes through the microkernel of float32 unchanged.
#pragma once

#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {

// Whether each two neighbours along a row of m can be read as one element, in place.
template <class M>
bool lies_in_pairs(Matrix<M> m, Index columns) {
  const Index odd = columns | m.row_stride | reinterpret_cast<uintptr_t>(m.data) / 2;
  return std::is_same_v<M, BFloat16> && m.column_stride == 1 && odd % 2 == 0;
}

template <class M>
Matrix<float> as_pairs(Matrix<M> m) {
  return {reinterpret_cast<float*>(m.data), m.row_stride / 2, 1};
}

// Rounds contiguous rows, so that each two neighbours along one become a pair.
template <class M>
void pair_along_rows(float* to, Index stride, Matrix<M> from, Index rows, Index columns) {
  for (Index i = 0; i < rows; ++i, to += stride) {
    along<float>(columns, [=](auto at) { store_pairs(to + at.index / 2, at(from.at(i))); });
  }
}

// As pack, but rows 2i and 2i + 1 of `from` become row i of pairs.
template <class M>
void pack_pairs(float* to, Index stride, Matrix<M> from, Index rows, Index columns) {
  if (lies_in_pairs(from.transposed(), rows)) {
    return pack(to, stride, as_pairs(from.transposed()).transposed(), rows / 2, columns);
  }
  if (from.column_stride != 1 && from.row_stride == 1) {
    const Index pitch = round_up(rows, kLanes<float>) / 2;
    const Scratch<float> pairs(columns * pitch);
    pair_along_rows(pairs, pitch, from.transposed(), columns, rows);
    return pack(to, stride, Matrix<float>{pairs, 1, pitch}, ceil_div(rows, 2), columns);
  }
  for (Index i = 0; i < rows; i += 2, to += stride) {
    const M *const first = from.at(i), *const second = i + 1 < rows ? from.at(i + 1) : nullptr;
    if (from.column_stride == 1) {
      along<float>(columns, [=](auto at) { store(to + at.index, pair_up(at(first), second ? at(second) : 0.f)); });
      continue;
    }
    for (Index j = 0; j < round_up(columns, kLanes<float>); ++j) {
      const auto bits = [&](const M* row) -> uint32_t {
        return row && j < columns ? convert<BFloat16>(row[j * from.column_stride]).bits : 0;
      };
      to[j] = bit_cast<float>(bits(first) | bits(second) << 16);
    }
  }
}

// The left side of a product as pairs: in place, or in `room`, which holds its size in whole vectors both ways.
template <class M>
Matrix<float> left_pairs(float* room, Matrix<M> a, Index rows, Index depth) {
  if (lies_in_pairs(a, depth)) return as_pairs(a);
  if (a.column_stride != 1) {
    pack_pairs(room, round_up(rows, kLanes<float>), a.transposed(), depth, rows);
    return {room, 1, round_up(rows, kLanes<float>)};
  }
  const Index stride = round_up(depth, kLanes<float>) / 2;
  pair_along_rows(room, stride, a, rows, depth);
  return {room, stride, 1};
}

}  // namespace heed::cpu::HEED_ISA
