#include "addon/reader.h"

#include <stdexcept>

namespace heed {
namespace {

// Keeps every product of an element count with a task or tile count far inside 64 bits.
constexpr double kMaxElements = 0x1p48;

bool agrees(Index& noted, Index value) {
  if (noted == 0) noted = value + 1;
  return noted == value + 1;
}

}  // namespace

// Copied, and not const, because compilers clear a View with a string instruction that takes longer than a small op.
View absent_view;

void refuse(const char* what) { throw std::invalid_argument(what); }

View Reader::optional(std::string_view axes, Types types) {
  View view = absent_view;
  const double handle = number();
  if (handle == 0) return view;
  const Buffers::Buffer& buffer = buffers_.find(handle);
  require(!device_ || device_ == buffer.place->device.get(), "devices differ");
  if (handles_) handles_->push_back(handle);
  device_ = buffer.place->device.get();
  view.dtype = choice<DType>();
  require(device_->supports(view.dtype), "the device does not have that type");
  const Index offset = whole();
  view.rank = int(whole_number(number(), 0, kMaxRank));
  double first = double(offset), last = first, elements = 1;
  for (int axis = 0; axis < view.rank; ++axis) elements *= double(most(1, view.shape[axis] = whole()));
  for (int axis = 0; axis < view.rank; ++axis) {
    view.strides[axis] = whole_number(number(), types == Types::Reversible ? -(Index(1) << 53) : 0);
    (view.strides[axis] < 0 ? first : last) += double(most(0, view.shape[axis] - 1)) * double(view.strides[axis]);
  }
  require(elements <= kMaxElements && last <= kMaxElements && first >= -kMaxElements, "a view is too large");
  const bool empty = view.count() == 0;
  const bool inside = first >= 0 && (last + 1) * double(size_of(view.dtype)) <= double(buffer.bytes);
  require(empty || inside, "a view overruns its buffer");
  view.data = static_cast<char*>(buffer.block.data) + (empty ? 0 : offset * size_of(view.dtype));
  check_type(view.dtype, types);
  check_axes(view, axes);
  return view;
}

View Reader::view(std::string_view axes, Types types) {
  const View view = optional(axes, types);
  require(bool(view), "an operand is missing");
  return view;
}

Device& Reader::finish() const {
  require(next_ == end_, "too many arguments");
  require(device_, "an operand is missing");
  return *device_;
}

void Reader::check_type(DType dtype, Types types) {
  const bool allowed = types <= Types::Reversible ? true
                       : dtype == DType::Int32    ? types == Types::Int32 || types == Types::Number
                       : dtype == DType::Bool     ? types == Types::Mask
                                              : types != Types::Int32 && agrees(precision_, dtype == DType::Float64);
  require(allowed, "an operand has the wrong type");
}

Index& Reader::letter(char name) {
  const int i = (name | 32) - 'a';
  if (!(seen_ >> i & 1)) letters_[i] = 0;
  seen_ |= 1u << i;
  return letters_[i];
}

void Reader::check_axes(View& view, std::string_view axes) {
  int axis = 0;
  if (axes[0] == '*') {
    axes.remove_prefix(1);
    const int leading = view.rank - int(axes.size());
    require(leading >= 0 && agrees(leading_rank_, leading), "ranks differ");
    for (; axis < leading; ++axis) require(agrees(leading_[axis], view.shape[axis]), "extents differ");
  }
  require(view.rank - axis == int(axes.size()), "an operand has the wrong rank");
  for (const char name : axes) {
    const Index extent = view.shape[axis];
    require(name <= '9' ? extent == name - '0' : agrees(letter(name), extent), "extents differ");
    if (name >= 'A' && name <= 'Z') {
      require(view.strides[axis] == 1 || extent == 1 || view.count() == 0, "an axis is not contiguous");
      view.strides[axis] = 1;
    }
    ++axis;
  }
}

}  // namespace heed
