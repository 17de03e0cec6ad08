// The product of paired bfloat16 on AMX. It wants its operands paired just as AVX512-BF16 does, so that instruction
// takes the edges.
#include "cpu/kernels/amx.h"

namespace heed::cpu::HEED_ISA {

#if HEED_VECTOR_BYTES == 64
namespace {

constexpr Index kSide = Amx::kSide, kSquare = Amx::kSquare;

// The rest of p, from this row, column and depth on.
Product<float> beyond(Product<float> p, Index row, Index column, Index k) {
  p.c = p.c.from(row, column), p.a = p.a.from(row, k), p.b.data = p.b.at(column) + k * p.b.row_stride;
  p.rows -= row, p.columns -= column, p.depth -= k;
  if (p.bias) p.bias += column;
  return p;
}

}  // namespace

void multiply_amx(Product<float> p) {
  const Index rows = p.rows / 2 * 2, columns = p.columns / kSquare * kSquare, depth = p.depth / kSide * kSide;
  if (rows * columns * depth == 0 || p.a.column_stride != 1) return multiply(p);
  if (rows < p.rows) multiply(beyond(p, rows, 0, 0));
  p.rows = rows;
  if (columns < p.columns) multiply(beyond(p, 0, columns, 0));
  p.columns = columns;
  if (depth < p.depth || (p.accumulate && p.bias)) multiply(beyond(p, 0, 0, depth)), p.accumulate = true;
  p.depth = depth;
  // The whole squares, and then those of the rows that are left.
  for (Index row = 0; row < rows;) {
    const Index height = least(kSquare, rows - row);
    for (Amx amx(height); row + height <= rows; row += height) {
      for (Index column = 0; column < columns; column += kSquare) amx.square<false>(p, row, column);
    }
  }
}
#else
void multiply_amx(Product<float> p) { multiply(p); }
#endif

}  // namespace heed::cpu::HEED_ISA
