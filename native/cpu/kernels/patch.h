// Moving a rectangle of elements, of any type and strides, to and from a dense buffer in cache. With these, a kernel's
// arithmetic is written for contiguous rows alone.
#pragma once

#include "cpu/kernels/common.h"

namespace heed::cpu::HEED_ISA {

// Element (i, j) lies i · down + j · across from the start.
struct Patch {
  Index rows, columns, down, across;
};

// Whether a vector of T is loaded from S, and stored there, as it is.
template <class T, class S>
constexpr bool kLoads = std::is_same_v<T, Wide<S>>;

// Calls f(i, j) for each element, with the longer side in the inner loop.
template <class F>
HEED_INLINE void each_element(const Patch p, F f) {
  if (p.columns >= least(p.rows, 8)) {
    for (Index i = 0; i < p.rows; ++i) {
      for (Index j = 0; j < p.columns; ++j) f(i, j);
    }
  } else {
    for (Index j = 0; j < p.columns; ++j) {
      for (Index i = 0; i < p.rows; ++i) f(i, j);
    }
  }
}

// Calls f(copy), where copy(to, from) moves so many bytes. Up to a cache line, that is two moves of one fixed size,
// which may overlap, and which cost a fraction of a call or of a masked vector.
template <int Piece = 32, class F>
HEED_INLINE void with_copier(Index bytes, F f) {
  if (Piece == 32 && (bytes > 64 || bytes == 0))
    return f([=](void* to, const void* from) { std::memmove(to, from, bytes); });
  if constexpr (Piece > 1) {
    if (bytes < Piece) return with_copier<Piece / 2>(bytes, f);
  }
  f([rest = bytes - Piece](void* to, const void* from) HEED_INLINE_LAMBDA {
    std::memcpy(to, from, Piece);
    std::memcpy(static_cast<char*>(to) + rest, static_cast<const char*>(from) + rest, Piece);
  });
}

template <class T>
void copy_rows(T* to, Index to_down, const T* from, Index from_down, Index rows, Index columns) {
  with_copier(columns * sizeof(T), [=](auto copy) {
    for (Index i = 0; i < rows; ++i) copy(to + i * to_down, from + i * from_down);
  });
}

// For a patch whose columns are contiguous. The ragged squares go first, so that what they spill is then overwritten.
template <class T, class S>
void read_transposed(T* to, const S* from, const Patch p) {
  constexpr Index L = kLanes<T>;
  for (Index j = (p.columns - 1) / L * L; j >= 0; j -= L) {
    along<T>(p.rows, [&](auto at) HEED_INLINE_LAMBDA {
      Vec<T> square[L];
#pragma GCC unroll 16
      for (int c = 0; c < L; ++c) square[c] = at(from + least(j + c, p.columns - 1) * p.across);
      transpose(square);
#pragma GCC unroll 16
      for (int r = 0; r < L; ++r) {
        if (r < at.count) store(to + (at.index + r) * p.columns + j, square[r]);
      }
    });
  }
}

// Fills to[rows, columns], which must have room for one vector more.
template <class T, class S>
void read_patch(T* to, const S* from, Patch p) {
  if (p.down == p.columns * p.across) p.columns *= p.rows, p.rows = 1;
  if (p.across == 0) {
    for (Index i = 0; i < p.rows; ++i) {
      const Vec<T> value = convert<T>(from[i * p.down]);
      for (Index j = 0; j < p.columns; j += kLanes<T>) store(to + i * p.columns + j, value);
    }
    return;
  }
  if constexpr (std::is_same_v<T, S>) {
    if (p.across == 1) return copy_rows(to, p.columns, from, p.down, p.rows, p.columns);
  }
  if constexpr (kLoads<T, S>) {
    if (p.across == 1) {
      for (Index i = 0; i < p.rows; ++i) {
        along<T>(p.columns, [&](auto at) { store(to + i * p.columns + at.index, at(from + i * p.down)); });
      }
      return;
    }
    if (p.across == -1 && p.columns >= kLanes<T>) {
      for (Index i = 0; i < p.rows; ++i) {
        for (Index next = 0; next < p.columns; next += kLanes<T>) {
          const Index j = least(next, p.columns - kLanes<T>);
          const Vec<T> backwards = load(from + i * p.down - j - (kLanes<T> - 1));
          store(to + i * p.columns + j, shuffle<Across<kLanes<T> - 1>>(backwards, backwards));
        }
      }
      return;
    }
    if (p.down == 1 && least(p.rows, p.columns) > kLanes<T> / 4) return read_transposed(to, from, p);
  } else if (p.across == 1 && p.columns >= 8) {
    return each_element(p, [=](Index i, Index j) { to[i * p.columns + j] = convert<T>(from[i * p.down + j]); });
  }
  each_element(p, [=](Index i, Index j) { to[i * p.columns + j] = convert<T>(from[i * p.down + j * p.across]); });
}

// Writes rows that are `stride` apart into a patch. It throws rather than give int32 a value that it cannot hold.
template <class S, class T>
void write_patch(S* to, const Patch p, const T* from, Index stride) {
  if constexpr (std::is_same_v<T, S>) {
    if (p.across == 1) return copy_rows(to, p.down, from, stride, p.rows, p.columns);
  }
  for (Index i = 0; i < p.rows; ++i, to += p.down, from += stride) {
    if constexpr (std::is_same_v<S, int32_t> && !std::is_same_v<T, int32_t>) {
      Bits<T> fitting = 0;
      for (Index j = 0; j < p.columns; ++j) fitting += (from[j] >= T(INT32_MIN)) & (from[j] < -T(INT32_MIN));
      if (fitting < p.columns) throw Fault{Fault::Kind::Overflow, 0, 0};
    }
    if (p.across != 1) {
      for (Index j = 0; j < p.columns; ++j) to[j * p.across] = convert<S>(from[j]);
    } else if constexpr (kLoads<T, S>) {
      along<T>(p.columns, [=](auto at) { at.set(to, at(from)); });
    } else if constexpr (std::is_same_v<S, int32_t>) {
      for (Index j = 0; j < p.columns; ++j) to[j] = S(from[j]);
    } else {
      for (Index j = 0; j < p.columns; ++j) to[j] = convert<S>(from[j]);
    }
  }
}

}  // namespace heed::cpu::HEED_ISA
