// Reads a kernel's arguments from the numbers that JavaScript wrote, and trusts none of them.
//
// TypeScript has already told the user what was wrong with a call. These checks keep a fault in that layer, or a call
// that goes round it, from touching memory out of bounds.
#pragma once

#include <string_view>

#include "addon/buffers.h"

namespace heed {

[[noreturn]] void refuse(const char* what);

// Throws std::invalid_argument unless the condition holds.
inline void require(bool condition, const char* what) {
  if (!condition) refuse(what);
}

// `value` as a whole number in [low, high].
inline Index whole_number(double value, Index low = 0, Index high = Index(1) << 53) {
  require(value >= double(low) && value <= double(high) && value == double(Index(value)), "a number is out of range");
  return Index(value);
}

// Which element types an operand may have.
enum class Types {
  Any,
  Reversible,  // Any, and its strides may be negative
  Real,        // floating, and float64 only if the kernel's other Real operands are
  Number,      // Real, or int32
  Mask,        // Real, or bool
  Int32,
};

class Reader {
 public:
  // The handle of each view is added to `handles`, if that is given.
  Reader(const double* numbers, size_t count, const Buffers& buffers, std::vector<double>* handles = nullptr)
      : next_(numbers), end_(numbers + count), buffers_(buffers), handles_(handles) {}

  double number() {
    require(next_ < end_, "too few arguments");
    return *next_++;
  }
  Index whole() { return whole_number(number()); }
  bool flag() { return number() != 0; }
  template <class Enum>
  Enum choice() {
    return Enum(whole_number(number(), 0, Index(Enum::Count) - 1));
  }

  // A view that lies inside its buffer, written as (handle, dtype, offset, rank, shape…, strides…), or as 0 if absent.
  // `axes` has a letter for each axis. A letter must stand for the same extent wherever it appears in a call, and a
  // capital asks for stride 1. A digit is an extent, and a leading * stands for any number of axes.
  View optional(std::string_view axes, Types types = Types::Real);
  View view(std::string_view axes, Types types = Types::Real);

  // Lets a letter stand for another extent from here on.
  void forget(char letter) { seen_ &= ~(1u << (letter - 'a')); }
  bool exhausted() const { return next_ == end_; }

  // The device that every view was on.
  Device& finish() const;

 private:
  void check_type(DType dtype, Types types);
  Index& letter(char name);
  void check_axes(View& view, std::string_view axes);

  const double *next_, *end_;
  const Buffers& buffers_;
  std::vector<double>* handles_;
  Device* device_ = nullptr;
  // Each of these is one more than what it notes, and 0 until that is first seen. Clearing every letter would take as
  // long as a small op, so each is cleared as it gets its bit in `seen_`.
  uint32_t seen_ = 0;
  Index letters_[26], leading_[kMaxRank] = {}, leading_rank_ = 0, precision_ = 0;
};

}  // namespace heed
