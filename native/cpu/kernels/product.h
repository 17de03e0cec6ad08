// The product of two matrices that already sit in cache, on one thread: the core of both GEMM and attention.
#pragma once

#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

// A tile of c stays in registers: 12 of the 16 that SSE and AVX2 have, or 24 of AVX-512's 32.
constexpr int kTileRows = 6;
constexpr int kTileVectors = kVectorBytes == 64 ? 4 : 2;
template <class T>
constexpr Index kTileColumns = kTileVectors* kLanes<T>;

template <class T>
struct Matrix {
  T* data;
  Index row_stride, column_stride;

  T* at(Index row, Index column = 0) const { return data + row * row_stride + column * column_stride; }
  Matrix from(Index row, Index column = 0) const { return {at(row, column), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// The right-hand side of a product: panels of kTileColumns columns, whose rows can be read in whole vectors.
template <class T>
struct Panels {
  const T* data;
  Index row_stride, panel_stride = kTileColumns<T>;  // by default, side by side as in a plain matrix
};

// Asks the cache for a block of a matrix that will be needed soon, a few lines at a time so that nothing waits for
// them.
class Lookahead {
 public:
  Lookahead() = default;
  template <class T>
  Lookahead(Matrix<T> m, Index rows, Index columns) {
    if (m.column_stride != 1) m = m.transposed(), std::swap(rows, columns);
    if (m.column_stride != 1 || rows <= 0 || columns <= 0) return;
    row_ = reinterpret_cast<const char*>(m.data), stride_ = m.row_stride * sizeof(T);
    row_bytes_ = columns * sizeof(T) + reinterpret_cast<uintptr_t>(row_) % 64;
    lines_ = rows * ceil_div(row_bytes_, 64);
  }

  Index lines() const { return lines_; }

  HEED_INLINE void fetch(Index count) {
    for (count = least(count, lines_), lines_ -= count; count > 0; --count) {
      __builtin_prefetch(row_ + at_, 0, 2);
      if ((at_ += 64) >= row_bytes_) at_ = 0, row_ += stride_;
    }
  }

 private:
  const char* row_ = nullptr;
  Index stride_ = 0, row_bytes_ = 0, lines_ = 0, at_ = 0;
};

template <class T>
struct Product {
  Matrix<T> c;  // its column stride is 1
  Matrix<T> a;
  Panels<T> b;
  Index rows, columns, depth;
  bool accumulate = false;
  const T* bias = nullptr;     // one for each column, readable in whole vectors
  Lookahead* ahead = nullptr;  // fetched a little before each tile
};

// c = a · b + bias, plus the old c if `accumulate`.
template <class T>
void multiply(const Product<T>& product);

// Copies `from` into rows that start `stride` apart, and fills each with zeros up to a whole vector.
template <class T>
void pack(T* to, Index stride, Matrix<T> from, Index rows, Index columns);

}  // namespace heed::cpu::HEED_ISA
