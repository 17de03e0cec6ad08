// Elementwise functions, copies and casts over any strides. Bound by memory.
//
// The axes are put in the order of the output's strides and merged, and two of them are then cut into tiles. An operand
// that is transposed, broadcast, narrow or of another type goes through a buffer, so each function is compiled only for
// contiguous rows of float, double and int32.
#include "cpu/kernels/patch.h"

namespace heed::cpu::HEED_ISA {
namespace {

constexpr Index kTile = 2048;  // the buffers in use fit L1
constexpr Index kNarrow = 32;  // rows shorter than this are joined into one, to fill the vectors
constexpr Index kTurned = 32;  // rows in a transposed tile: two cache lines of each of its columns

// What an input reads that is left out.
template <class T>
alignas(64) constexpr T kZeros[kTile] = {};

bool is_zero(double constant) { return bit_cast<uint64_t>(constant) == 0; }

template <class T, Function F>
void apply(T* y, const T* a, const T* b, const T* c, Index n) {
  along<T>(n, [=](auto at) HEED_INLINE_LAMBDA { at.set(y, Definition<F>::apply(at(a), at(b), at(c))); });
}

template <class T, Function F>
constexpr MapRow<T> row_if_defined() {
  if constexpr (std::is_integral_v<T> && Definition<F>::kDomain == Domain::Real) {
    return nullptr;
  } else {
    return apply<T, F>;
  }
}

// The output and the three inputs, with at least two axes, of which a tile covers part of the last two.
struct Plan {
  View views[4];
  Index rows, columns;  // of a whole tile
  Index down, across;   // how many tiles

  explicit Plan(const Map& k) : views{k.y, k.inputs[0], k.inputs[1], k.inputs[2]} {
    const View& y = views[0];
    for (int axis = 1; axis < y.rank; ++axis) {
      for (int at = axis; at > 0 && y.strides[at - 1] < y.strides[at]; --at) swap_axes(at - 1, at);
    }
    coalesce(views, 4);
    if (y.rank == 1) {
      for (View& view : views) view = with_unit_axis(view, 0);
    }
    const int last = y.rank - 1, turned = turned_axis();
    if (turned >= 0) swap_axes(turned, last - 1);
    // Two short axes would make a tile that costs more to find than to fill.
    for (int axis = 0; axis < last - 1; ++axis) {
      const bool small = y.shape[last - 1] * y.shape[last] < 2 * kNarrow;
      if (small && y.shape[axis] > y.shape[last - 1]) swap_axes(axis, last - 1);
    }
    columns = least(y.shape[last], turned < 0 ? kTile : kTile / least(y.shape[last - 1], kTurned));
    rows = least(y.shape[last - 1], kTile / columns);
    down = ceil_div(y.shape[last - 1], rows), across = ceil_div(y.shape[last], columns);
  }

  Index tiles() const { return views->count(views->rank - 2) * down * across; }

  void swap_axes(int a, int b) {
    for (View& view : views) std::swap(view.shape[a], view.shape[b]), std::swap(view.strides[a], view.strides[b]);
  }

  // The axis along which an input is contiguous although it is not along the last, or −1.
  int turned_axis() const {
    const int last = views->rank - 1;
    for (const View& view : views) {
      for (int axis = 0; axis < last && view.strides[last] > 1; ++axis) {
        if (view.strides[axis] == 1) return axis;
      }
    }
    return -1;
  }
};

// One operand's part in a task.
template <class T>
struct Operand {
  alignas(64) T buffer[kTile + kLanes<T>];
  T* data;
  Index stride;                                             // between rows
  Index held_offset = -1, held_rows = 0, held_columns = 0;  // the buffer's contents, which a broadcast may need again

  // Points at the view itself, if that can be worked on in place.
  bool try_direct(const View& view, Index offset, Patch p) {
    data = view.at<T>() + offset, stride = p.down;
    if (view.dtype == dtype_of<T>() && p.across == 1 && (p.columns >= kNarrow || p.down == p.columns)) return true;
    data = buffer, stride = p.columns;
    return false;
  }

  void read(const View& view, double constant, Index offset, Patch p) {
    if (view && try_direct(view, offset, p)) return;
    data = buffer, stride = p.columns;
    if (!view && is_zero(constant)) return void(data = const_cast<T*>(kZeros<T>));
    if (p.down == 0 && p.columns >= kNarrow) p.rows = 1, stride = 0;
    if (offset == held_offset && p.rows <= held_rows && p.columns == held_columns) return;
    held_offset = offset, held_rows = p.rows, held_columns = p.columns;
    if (!view) return read_patch(buffer, &constant, p);
    with_storage_type(view.dtype, [&](auto stored) { read_patch(buffer, view.at<decltype(stored)>() + offset, p); });
  }
};

template <class T>
void map_tiles(const Map& k, const Plan& plan, Index begin, Index end) {
  const MapRow<T> function = map_row<T>(k.function);
  const View &y = plan.views[0], *const views = plan.views;
  const int last = y.rank - 1;
  Operand<T> operands[4];
  auto& [out, a, b, c] = operands;
  for (Index tile = begin; tile < end; ++tile) {
    const Index strip = tile / plan.across, j = (tile - strip * plan.across) * plan.columns;
    const Index outer = strip / plan.down, i = (strip - outer * plan.down) * plan.rows;
    const Index rows = least(plan.rows, y.shape[last - 1] - i), columns = least(plan.columns, y.shape[last] - j);
    const auto patch = [&](int v) { return Patch{rows, columns, views[v].strides[last - 1], views[v].strides[last]}; };
    const auto offset = [&](int v) {
      return views[v] ? views[v].offset_of(outer, last - 1) + i * patch(v).down + j * patch(v).across : 0;
    };
    for (int v = 1; v < 4; ++v) operands[v].read(views[v], k.constants[v - 1], offset(v), patch(v));
    const bool direct = out.try_direct(y, offset(0), patch(0));
    if (k.function == Function::copy) {
      out.data = a.data, out.stride = a.stride;
    } else if (columns < kNarrow) {
      function(out.data, a.data, b.data, c.data, rows * columns);
    } else {
      for (Index r = 0; r < rows; ++r) {
        function(out.data + r * out.stride, a.data + r * a.stride, b.data + r * b.stride, c.data + r * c.stride,
                 columns);
      }
    }
    if (direct && k.function != Function::copy) continue;
    const Operand<T>& result = out;
    const bool joined = patch(0).across == 1 && patch(0).down == columns && result.stride == columns;
    with_storage_type(y.dtype, [&](auto stored) {
      write_patch(y.at<decltype(stored)>() + offset(0), joined ? Patch{1, rows * columns, 0, 1} : patch(0), result.data,
                  result.stride);
    });
  }
}

// Logic on contiguous bools, a byte to each, where the tiles would widen them to int32 and back.
bool try_logic(const Map& k, const Plan& plan) {
  const auto& [y, a, b, c] = plan.views;
  const auto is_list = [](const View& v) {
    return v.dtype == DType::Bool && v.count(v.rank - 1) == 1 && v.strides[v.rank - 1] == 1;
  };
  const bool both = k.function == Function::minimum, joins = both || k.function == Function::maximum;
  const bool negates = k.function == Function::eq && !b && is_zero(k.constants[1]);
  if (!is_list(y) || !is_list(a) || !(negates || (joins && is_list(b)))) return false;
  Bool* const to = y.at<Bool>();
  const Bool *const left = a.at<Bool>(), *const right = negates ? left : b.at<Bool>();
  parallel_ranges(y.count(), 1, [=](Index begin, Index end) {
    const auto each = [begin, end, to = to, left = left, right = right](auto f) {
      for (Index i = begin; i < end; ++i) to[i] = f(left[i], right[i]);
    };
    negates ? each([](Bool p, Bool) { return p == 0; })
    : both  ? each([](Bool p, Bool q) { return p < q ? p : q; })
            : each([](Bool p, Bool q) { return p > q ? p : q; });
  });
  return true;
}

// On int32 these are computed in double, which holds every result that fits and shows those that do not.
bool may_overflow(Function f) {
  using F = Function;
  return f == F::add || f == F::sub || f == F::mul || f == F::mulAdd || f == F::neg || f == F::abs;
}

bool is_dense_float(const View& view) {
  Index stride = 1;
  for (int axis = view.rank - 1; axis >= 0; stride *= view.shape[axis--]) {
    if (view.strides[axis] != stride) return false;
  }
  return view.dtype == DType::Float32;
}

// One run of contiguous float32, for which working out how to walk it would take longer than the walk.
bool try_one_run(const Map& k) {
  const Index n = k.y.count();
  if (n > kTile || !is_dense_float(k.y)) return false;
  alignas(64) float constants[3][kTile];
  const float* runs[3];
  for (int v = 0; v < 3; ++v) {
    if (!is_dense_float(k.inputs[v])) return false;
    const bool filled = !k.inputs[v] && !is_zero(k.constants[v]);
    if (filled) read_patch(constants[v], &k.constants[v], {1, n, 0, 0});
    runs[v] = k.inputs[v] ? k.inputs[v].at<float>() : filled ? constants[v] : kZeros<float>;
  }
  map_row<float>(k.function)(k.y.at<float>(), runs[0], runs[1], runs[2], n);
  return true;
}

}  // namespace

template <class T>
MapRow<T> map_row(Function function) {
#define HEED_X(name, domain, expression) row_if_defined<T, Function::name>(),
  static constexpr MapRow<T> kRows[] = {HEED_FUNCTIONS(HEED_X)};
#undef HEED_X
  return kRows[int(function)];
}
template MapRow<float> map_row(Function);
template MapRow<double> map_row(Function);
template MapRow<int32_t> map_row(Function);

void run(const Map& k) {
  if (try_one_run(k) || k.y.count() == 0) return;
  const Plan plan(k);
  if (try_logic(k, plan)) return;
  const DType type = working_type(k);
  const auto tiles = type == DType::Float32                              ? map_tiles<float>
                     : type == DType::Int32 && !may_overflow(k.function) ? map_tiles<int32_t>
                                                                         : map_tiles<double>;
  parallel_ranges(plan.tiles(), plan.rows * plan.columns, [&](Index begin, Index end) { tiles(k, plan, begin, end); });
}

}  // namespace heed::cpu::HEED_ISA
