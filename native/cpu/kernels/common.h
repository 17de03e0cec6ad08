// What every kernel file uses: its declaration, ways to share work between threads, and working memory.
#pragma once

#include "core/kernels.h"
#include "cpu/host.h"
#include "cpu/kernels/vec_math.h"
#include "cpu/thread_pool.h"

namespace heed::cpu::HEED_ISA {

#define HEED_X(Name) void run(const Name&);
HEED_KERNELS(HEED_X)
HEED_CPU_KERNELS(HEED_X)
#undef HEED_X
void run(const AdamTensor&);

// Whether this build and this processor multiply bfloat16 faster than float32: in vectors, on AMX, and either way.
HEED_INLINE bool fast_pairs() { return kImitated || (kPairs && features().fast_avx512_bf16); }
HEED_INLINE bool uses_amx() { return kImitated || (kPairs && has_amx()); }
HEED_INLINE bool multiplies_bfloat16() { return fast_pairs() || uses_amx(); }

// Whether a product rounds c to bfloat16 itself, a few rows at a time, and reads its operand so.
bool rounds_output(const Gemm&);

// y = function(a, b, c) on n contiguous elements. Null if the function is not defined for T.
template <class T>
using MapRow = void (*)(T* y, const T* a, const T* b, const T* c, Index n);
template <class T>
MapRow<T> map_row(Function function);

// y = dropout(x) + residual on columns [first, first + count) of one row, where `first` starts a group of the mask.
// The residual may be null.
template <class T>
void dropout_row(T* y, const T* x, const T* residual, const DropoutMask& mask, Index row, Index first, Index count);

// Calls f with a float or a double, whichever `view` holds.
template <class F>
HEED_INLINE void with_real_type(const View& view, F&& f) {
  view.dtype == DType::Float64 ? f(double{}) : f(float{});
}

// Calls f with a float, a double or a BFloat16, for a kernel that loads and stores the last itself.
template <class F>
HEED_INLINE void with_stored_type(const View& view, F&& f) {
  view.dtype == DType::BFloat16 ? f(BFloat16{}) : with_real_type(view, f);
}

// The type in which values stored as S are computed.
template <class S>
using Wide = std::conditional_t<std::is_same_v<S, BFloat16>, float, S>;

// Returns a whole number as an int32, or throws if it is not one.
template <class T>
HEED_INLINE int32_t checked_int32(T whole) {
  if (!(whole >= INT32_MIN && whole <= INT32_MAX)) throw Fault{Fault::Kind::Overflow, 0, 0};
  return int32_t(whole);
}

// As with_stored_type, for kernels that take int32 too.
template <class F>
HEED_INLINE void with_number_type(const View& view, F&& f) {
  view.dtype == DType::Int32 ? f(int32_t{}) : with_stored_type(view, f);
}

// The least work worth handing to another thread, in element visits: a few microseconds.
constexpr Index kGrain = 1 << 14;

template <class F>
void parallel(Index tasks, const F& f) {
  run_tasks(
      tasks, [](const void* context, Index task) { (*static_cast<const F*>(context))(task); }, &f);
}

// Into how many tasks to cut n items of the given cost each: several for each thread, so that they end together.
HEED_INLINE Index task_count(Index n, Index cost) {
  const double worthwhile = double(n) * double(cost) / kGrain;
  const Index threads = thread_count(), tasks = least(n, threads == 1 ? 1 : 8 * threads);
  return worthwhile < tasks ? least(n, most(1, Index(worthwhile))) : tasks;
}

// Calls f(begin, end) on ranges that cover [0, n).
template <class F>
void parallel_ranges(Index n, Index cost, const F& f) {
  const Index tasks = task_count(n, cost);
  parallel(tasks, [&](Index task) { f(n * task / tasks, n * (task + 1) / tasks); });
}

// Calls f(i) for each i in [0, n).
template <class F>
void parallel_each(Index n, Index cost, const F& f) {
  parallel_ranges(n, cost, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) f(i);
  });
}

template <class T>
class Scratch : Workspace {
 public:
  explicit Scratch(Index count) : Workspace(count * sizeof(T)) {}
  operator T*() const { return static_cast<T*>(data()); }
  T* get() const { return *this; }
};

template <class T>
HEED_INLINE void clear(T* row, Index n) {
  std::memset(row, 0, n * sizeof(T));
}

}  // namespace heed::cpu::HEED_ISA
