// The products of attention, between tiles that hold the type computed in, T, or the type that the operands store, S.
//
// bfloat16 is multiplied in pairs where the processor is faster so, and is otherwise widened, a tile at a time. Coarse
// float32 is rounded into such pairs.
#pragma once

#include "cpu/kernels/pairs.h"

namespace heed::cpu::HEED_ISA {

template <class S>
HEED_INLINE bool multiplies_pairs(const Attention& k) {
  return (std::is_same_v<S, BFloat16> || (kSingle<S> && k.coarse)) && fast_pairs();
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
      if (paired) return left_pairs(copy_, a, rows, depth);
    }
    if constexpr (std::is_same_v<M, T>) {
      return a;
    } else {
      pack(copy_.get(), round_up(depth, kLanes<T>), a, rows, depth);
      return {copy_, round_up(depth, kLanes<T>), 1};
    }
  }

  const Scratch<T> copy_;
  Lookahead& ahead_;
};

}  // namespace heed::cpu::HEED_ISA
