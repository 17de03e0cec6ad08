// The register-blocked microkernel, and the copy that lays its operands out. Bound by the FMA units.
//
// Each step broadcasts one element from each of six rows of a, which may lie anywhere, against one row of a panel of b.
// The six rows stay in L1 while the panels stream past from L2. Edges get smaller tiles from the same template.
#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {
namespace {

// Rows [row, row + Rows) and columns [column, column + count) of c, where count needs `Vectors` vectors.
// `Packed` says that a is contiguous along k and b is a packed panel, so that the loop needs almost no arithmetic.
template <class T, bool Paired, int Rows, int Vectors, bool Packed = false>
HEED_INLINE void tile(const Product<T>& p, Index row, Index column, Index count) {
  constexpr int L = kLanes<T>;
  T* const c = p.c.data + row * p.c.row_stride + column;
  const Index c_stride = p.c.row_stride, a_stride = p.a.row_stride, a_step = Packed ? 1 : p.a.column_stride;
  const Index b_step = Packed ? kTileColumns<T> : p.b.row_stride;
  const T* a = p.a.at(row);
  const T* b = p.b.data + column / kTileColumns<T> * p.b.panel_stride;

  Vec<T> sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) sums[i][j] = p.bias ? load(p.bias + column + j * L) : Vec<T>(T(0));
  }
  const auto step = [&]() HEED_INLINE_LAMBDA {
    Vec<T> right[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) right[j] = load(b + j * L);
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
      const Vec<T> left = a[i * a_stride];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) add_product<Paired>(sums[i][j], left, right[j]);
    }
    a += a_step, b += b_step;
  };
  Index fetches = p.ahead ? p.depth : 0;
  const uint64_t* const lines = p.ahead ? p.ahead->take(fetches) : nullptr;
#pragma GCC unroll 1
  for (Index k = 0; k < fetches; ++k) __builtin_prefetch(reinterpret_cast<const void*>(lines[k]), 0, 2), step();
#ifdef __aarch64__  // unrolled, Clang loads ahead until the sums spill
#pragma GCC unroll 1
#else
#pragma GCC unroll 4
#endif
  for (Index k = p.depth - fetches; k > 0; --k) step();

  const Index rest = count - (Vectors - 1) * L;
  const bool accumulate = p.accumulate;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      T* const to = c + i * c_stride + j * L;
      if (j < Vectors - 1 || rest == L) {
        store(to, accumulate ? sums[i][j] + load(to) : sums[i][j]);
      } else {
        store(to, accumulate ? sums[i][j] + load(to, rest) : sums[i][j], rest);
      }
    }
  }
}

template <class T, bool Paired, int Rows, int Vectors = kTileVectors>
HEED_INLINE void last_tile(const Product<T>& p, Index row, Index column, Index count) {
  if constexpr (Vectors > 1) {
    if (count <= (Vectors - 1) * kLanes<T>) return last_tile<T, Paired, Rows, Vectors - 1>(p, row, column, count);
  }
  tile<T, Paired, Rows, Vectors>(p, row, column, count);
}

template <class T, bool Paired, int Rows, bool Packed = false>
void strip(const Product<T>& p, Index row) {
  Index column = 0;
  for (; column + kTileColumns<T> <= p.columns; column += kTileColumns<T>) {
    tile<T, Paired, Rows, kTileVectors, Packed>(p, row, column, kTileColumns<T>);
  }
  if (column < p.columns) last_tile<T, Paired, Rows>(p, row, column, p.columns - column);
}

template <class T, bool Paired>
void strips(const Product<T>& p) {
  static constexpr void (*kStrips[kTileRows])(const Product<T>&, Index) = {strip<T, Paired, 1>, strip<T, Paired, 2>,
                                                                           strip<T, Paired, 3>, strip<T, Paired, 4>,
                                                                           strip<T, Paired, 5>, strip<T, Paired, 6>};
  const bool packed = p.a.column_stride == 1 && p.b.row_stride == kTileColumns<T>;
  const auto whole = packed ? strip<T, Paired, kTileRows, true> : kStrips[kTileRows - 1];
  Index row = 0;
  if constexpr (kTileVectors == 4) {
    // Half the columns leave registers for more rows.
    for (; p.columns > 0 && p.columns <= 2 * kLanes<T> && row + 8 <= p.rows; row += 8)
      last_tile<T, Paired, 8, 2>(p, row, 0, p.columns);
  }
  for (Index rows; row < p.rows; row += rows) {
    // Fewer than four rows cannot hide the FMA's latency, so the last two strips share what is left.
    const Index left = p.rows - row;
    rows = left <= kTileRows ? left : left < kTileRows + 4 ? (left + 1) / 2 : kTileRows;
    (rows == kTileRows ? whole : kStrips[rows - 1])(p, row);
  }
}

// A square of up to kLanes × kLanes, from a matrix whose columns are contiguous.
template <class T, bool Whole, class S>
HEED_INLINE void transpose_square(T* to, Index stride, const S* from, Index from_stride, Index rows, Index columns) {
  Vec<T> square[kLanes<T>];
#pragma GCC unroll 16
  for (int j = 0; j < kLanes<T>; ++j) {
    square[j] = Whole ? load(from + j * from_stride) : j < columns ? load(from + j * from_stride, rows) : Vec<T>(T(0));
  }
  transpose(square);
#pragma GCC unroll 16
  for (int i = 0; i < kLanes<T>; ++i) {
    if (Whole || i < rows) store(to + i * stride, square[i]);
  }
}

}  // namespace

template <class T>
void multiply(const Product<T>& p) {
  p.paired ? strips<T, kPairs && kSingle<T>>(p) : strips<T, false>(p);
}

template <class T, class S>
void pack(T* to, Index stride, Matrix<S> from, Index rows, Index columns) {
  constexpr Index L = kLanes<T>;
  if (from.column_stride == 1) {
    for (Index i = 0; i < rows; ++i) {
      along<T>(columns, [&](auto at) { store(to + i * stride + at.index, at(from.at(i))); });
    }
  } else if (from.row_stride == 1) {
    for (Index j = 0; j < columns; j += L) {
      Index i = 0;
      for (; j + L <= columns && i + L <= rows; i += L) {
        transpose_square<T, true>(to + i * stride + j, stride, from.at(i, j), from.column_stride, L, L);
      }
      for (; i < rows; i += L) {
        transpose_square<T, false>(to + i * stride + j, stride, from.at(i, j), from.column_stride, least(L, rows - i),
                                   columns - j);
      }
    }
  } else {
    for (Index i = 0; i < rows; ++i) {
      for (Index j = 0; j < round_up(columns, L); ++j)
        to[i * stride + j] = j < columns ? convert<T>(*from.at(i, j)) : T(0);
    }
  }
}

template void multiply(const Product<float>&);
template void multiply(const Product<double>&);
template void pack(float*, Index, Matrix<float>, Index, Index);
template void pack(float*, Index, Matrix<BFloat16>, Index, Index);
template void pack(double*, Index, Matrix<double>, Index, Index);

}  // namespace heed::cpu::HEED_ISA
