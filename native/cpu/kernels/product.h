// The product of two matrices that already sit in cache, on one thread: the core of both GEMM and attention.
#pragma once

#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

// A tile of c stays in registers: 12 of the 16 that SSE and AVX2 have, or 24 of the 32 of AVX-512 and NEON.
constexpr int kTileRows = 6;
#ifdef __aarch64__
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = kVectorBytes == 64 ? 4 : 2;
#endif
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

  const T* at(Index column) const { return data + column / kTileColumns<T> * panel_stride + column % kTileColumns<T>; }
};

// The cache lines that will be needed next. A product asks for one at each of its steps, so that none is waited for.
class Lookahead {
 public:
  explicit Lookahead(Index capacity) : list_(capacity + kLanes<uint64_t>), limit_(list_ + capacity) {}

  void clear() { next_ = end_ = list_; }

  // Adds a block of a matrix, or as much of it as there is room for.
  template <class T>
  void add(Matrix<T> m, Index rows, Index columns) {
    if (m.column_stride != 1) m = m.transposed(), std::swap(rows, columns);
    if (m.column_stride != 1 || columns <= 0) return;
    if (m.row_stride == columns && rows > 0) columns *= rows, rows = 1;
    const uint64_t first = reinterpret_cast<uintptr_t>(m.data), step = m.row_stride * sizeof(T);
    // Rows that start at different places in a line may each reach into one more.
    const Index lines = least(limit_ - end_, ((step % 64 ? 63 : first % 64) + columns * sizeof(T) + 63) / 64);
    Vec<uint64_t> row = lane_numbers<uint64_t>() * uint64_t(64) + first;
    uint64_t* end = end_;
    for (const uint64_t* const last = limit_ - lines; rows > 0 && end <= last; --rows, row += step, end += lines) {
      store(end, row);
#pragma GCC unroll 1
      for (Index line = kLanes<uint64_t>; line < lines; line += kLanes<uint64_t>) store(end + line, row + 64 * line);
    }
    end_ = end;
  }

  // The next lines, of which there are at most `count`; it is set to how many.
  HEED_INLINE const uint64_t* take(Index& count) {
    count = least(count, end_ - next_);
    return (next_ += count) - count;
  }

 private:
  const Scratch<uint64_t> list_;
  uint64_t *const limit_, *next_ = list_, *end_ = list_;
};

template <class T>
struct Product {
  Matrix<T> c;  // its column stride is 1
  Matrix<T> a;
  Panels<T> b;
  Index rows, columns, depth;
  bool accumulate = false;
  const T* bias = nullptr;  // one for each column, readable in whole vectors
  Lookahead* ahead = nullptr;
  bool paired = false;  // each element of a and b is two bfloat16s, which are neighbours in depth
};

// c = a · b + bias, plus the old c if `accumulate`.
template <class T>
void multiply(const Product<T>& product);

// The same for paired operands, if uses_amx().
void multiply_amx(Product<float> product);

// Copies `from` into rows that start `stride` apart, and fills each with zeros up to a whole vector.
template <class T, class S = T>
void pack(T* to, Index stride, Matrix<S> from, Index rows, Index columns);

// Products with at least two short sides. False if this one is better left to GEMM.
bool try_small_products(const Gemm&);

}  // namespace heed::cpu::HEED_ISA
