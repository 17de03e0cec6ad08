// Element types, and the conversions between them.
#pragma once

#include <type_traits>

#include "core/portable.h"

namespace heed {

// In the order of DTYPES in src/native/launch.ts.
enum class DType { Float32, Float64, BFloat16, Int32, Bool, Count };

// The top half of a float32.
struct BFloat16 {
  uint16_t bits;
};

using Bool = uint8_t;

HEED_INLINE constexpr Index size_of(DType type) {
  return type == DType::Float64 ? 8 : type == DType::BFloat16 ? 2 : type == DType::Bool ? 1 : 4;
}

template <class T>
HEED_INLINE constexpr DType dtype_of() {
  if (std::is_same_v<T, int32_t>) return DType::Int32;
  return sizeof(T) == 8 ? DType::Float64 : sizeof(T) == 4 ? DType::Float32 : DType::BFloat16;
}

// Rounds to nearest even into bfloat16, and towards zero into int32, where it saturates and NaN gives 0.
template <class To, class From>
HEED_INLINE To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return convert<To>(bit_cast<float>(uint32_t(x.bits) << 16));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const uint32_t bits = bit_cast<uint32_t>(float(x));
    return {uint16_t(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (std::is_same_v<To, Bool>) {
    return x != 0;
  } else if constexpr (std::is_same_v<To, int32_t> && std::is_floating_point_v<From>) {
    return x != x ? 0 : x >= From(INT32_MAX) ? INT32_MAX : x <= From(INT32_MIN) ? INT32_MIN : int32_t(x);
  } else {
    return To(x);
  }
}

// Calls f with a value of the C++ type that stores `type`.
template <class F>
HEED_INLINE void with_storage_type(DType type, F&& f) {
  switch (type) {
    case DType::Float32:
      return f(float{});
    case DType::Float64:
      return f(double{});
    case DType::BFloat16:
      return f(BFloat16{});
    case DType::Int32:
      return f(int32_t{});
    default:
      return f(Bool{});
  }
}

}  // namespace heed
