// The products of attention, between tiles that hold the type computed in, T, or the type that the operands store, S.
//
// bfloat16 is multiplied in pairs where the processor is faster so, and is otherwise widened, a tile at a time. Coarse
// float32 is rounded into such pairs.
#pragma once

#include "cpu/kernels/product.h"

namespace heed::cpu::HEED_ISA {

template <class S>
HEED_INLINE bool multiplies_pairs(const Attention& k) {
  return (std::is_same_v<S, BFloat16> || (kSingle<S> && k.coarse)) && kPairs && features().fast_avx512_bf16;
}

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
  if constexpr (kSingle<M>) {
    if (from.column_stride != 1 && from.row_stride == 1) {
      const Index pitch = round_up(rows, kLanes<float>) / 2;
      const Scratch<float> pairs(columns * pitch);
      pair_along_rows(pairs, pitch, from.transposed(), columns, rows);
      return pack(to, stride, Matrix<float>{pairs, 1, pitch}, ceil_div(rows, 2), columns);
    }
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

// The right side of a product, with room to copy it if it cannot be read in place.
template <class T, class S>
class RightSide {
 public:
  RightSide(const Attention& k, Index most_depth, Index most_columns)
      : paired(multiplies_pairs<S>(k)), copy_(most_depth * round_up(most_columns, kLanes<T>)) {}

  void set(Matrix<S> m, Index depth, Index columns) {
    this->depth = depth, this->columns = columns;
    panels = {copy_, round_up(columns, kLanes<T>)};
    if constexpr (kPairs && kSingle<T>) {
      if (paired) return pack_pairs(copy_, panels.row_stride, m, depth, columns);
    }
    if constexpr (std::is_same_v<S, T>) {
      if (m.column_stride == 1 && columns % kLanes<T> == 0) return void(panels = {m.data, m.row_stride});
    }
    pack(copy_.get(), panels.row_stride, m, depth, columns);
  }

  const bool paired;
  Panels<T> panels{};
  Index depth = 0, columns = 0;

 private:
  const Scratch<T> copy_;
};

template <class T, class S>
class Multiplier {
 public:
  // No left side has more than `side` rows, nor more than `most_depth` columns.
  Multiplier(Index side, Index most_depth, Lookahead& ahead)
      : copy_(round_up(side, kLanes<T>) * round_up(most_depth, kLanes<T>)), ahead_(ahead) {}

  // c = a · b, plus the old c if `accumulate`. It fills whole vectors of each row of c if `padded`.
  template <class M>
  void operator()(Matrix<T> c, Matrix<M> a, Index rows, const RightSide<T, S>& b, bool accumulate = false,
                  bool padded = false) const {
    multiply<T>({c, left_side(a, rows, b.depth, b.paired), b.panels, rows,
                 padded ? round_up(b.columns, kLanes<T>) : b.columns, b.paired ? ceil_div(b.depth, 2) : b.depth,
                 accumulate, nullptr, &ahead_, b.paired});
  }

 private:
  template <class M>
  Matrix<T> left_side(Matrix<M> a, Index rows, Index depth, [[maybe_unused]] bool paired) const {
    if constexpr (kPairs && kSingle<T>) {
      if (paired) return left_pairs(a, rows, depth);
    }
    if constexpr (std::is_same_v<M, T>) {
      return a;
    } else {
      pack(copy_.get(), round_up(depth, kLanes<T>), a, rows, depth);
      return {copy_, round_up(depth, kLanes<T>), 1};
    }
  }

  template <class M>
  Matrix<T> left_pairs(Matrix<M> a, Index rows, Index depth) const {
    if (lies_in_pairs(a, depth)) return as_pairs(a);
    if (a.column_stride != 1) {
      pack_pairs(copy_, round_up(rows, kLanes<T>), a.transposed(), depth, rows);
      return {copy_, 1, round_up(rows, kLanes<T>)};
    }
    const Index stride = round_up(depth, kLanes<T>) / 2;
    pair_along_rows(copy_, stride, a, rows, depth);
    return {copy_, stride, 1};
  }

  const Scratch<T> copy_;
  Lookahead& ahead_;
};

}  // namespace heed::cpu::HEED_ISA
