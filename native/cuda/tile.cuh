// Tiles in shared memory and in registers, and the product of two of them by one warp: on the tensor cores for
// bfloat16, and by plain multiply-adds into the same registers for float32. GEMM and attention are written over these.
#pragma once

#include "cuda/common.cuh"

namespace heed::cuda {

// Which index of an operand runs along the rows of its tile: the one that is summed over, or the other.
enum class Major { K, MN };

// Which operand of mma a fragment is. A right one serves two instructions, each of 8 columns.
enum class Side { Left, Right };

// Where a lane points ldmatrix within a 16 × 16 fragment. mma wants each operand in neighbouring registers, so a left
// one's quarters are loaded along m first, and a right one's along k first. Any other order costs moves at each use.
template <Major major, Side side>
struct Quarters {
  static constexpr bool kDownFirst = (major == Major::K) == (side == Side::Left);

  uint32_t row, column;

  HEED_DEVICE explicit Quarters(uint32_t lane)
      : row(kDownFirst ? lane % 16 : lane / 16 * 8 + lane % 8), column(kDownFirst ? lane / 16 * 8 : lane / 8 % 2 * 8) {}
};

// What is left of a matrix in global memory from some element on.
template <class T>
struct Matrix {
  const T* data;
  Index rows, columns, row_stride, column_stride;

  HEED_INLINE Matrix from(Index row, Index column) const {
    return {data + row * row_stride + column * column_stride, rows - row, columns - column, row_stride, column_stride};
  }
  HEED_INLINE Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  // Whether its rows can be moved 16 bytes at a time.
  HEED_INLINE bool aligned() const {
    return column_stride == 1 && (reinterpret_cast<uintptr_t>(data) | row_stride * sizeof(T)) % 16 == 0;
  }
};

// Where byte `byte` of a row lies in a panel of 128-byte rows. The 16-byte chunks of each row are permuted so that a
// column of eight touches every bank once. It is also the layout that TMA writes and wgmma reads.
HEED_INLINE constexpr uint32_t swizzled(uint32_t row, uint32_t byte) { return row * 128 + (byte ^ row % 8 * 16); }

// Rows × Columns elements of shared memory, as such panels side by side.
template <class T, int Rows, int Columns>
struct Tile {
  static constexpr int kBytes = Rows * Columns * sizeof(T), kChunk = 16 / sizeof(T);

  char* base;

  HEED_DEVICE T* at(uint32_t row, uint32_t column) const {
    const uint32_t byte = column * sizeof(T);
    return reinterpret_cast<T*>(base + byte / 128 * Rows * 128 + swizzled(row, byte % 128));
  }

  // The whole block starts to fill the tile from the corner of m, with zeros beyond its edges. The values are there
  // after cp_async_commit, cp_async_wait and a barrier.
  template <int Threads>
  HEED_DEVICE void load(const Matrix<T>& m) const {
    const int rows = int(most(0, least(m.rows, Rows))), columns = int(most(0, least(m.columns, Columns)));
    if (m.aligned() && rows > 0 && columns > 0) {
      // A thread keeps to one column of chunks, and steps down by whole periods of the swizzle.
      constexpr int kAcross = Columns / kChunk, kDown = Threads / kAcross;
      static_assert(kDown % 8 == 0);
      const int first = threadIdx.x / kAcross, column = threadIdx.x % kAcross * kChunk;
      const int bytes = max(0, min(kChunk, columns - column)) * sizeof(T), own_rows = bytes > 0 ? rows - first : 0;
      const uint32_t to = shared_address(at(first, column));
      const T* from = m.data + first * m.row_stride + column;
#pragma unroll 1
      for (int i = 0; i < Rows; i += kDown, from += kDown * m.row_stride) {
        cp_async(to + i * 128, i < own_rows ? from : m.data, i < own_rows ? bytes : 0);
      }
    } else {
#pragma unroll 1
      for (int i = threadIdx.x; i < Rows * Columns; i += Threads) {
        const int row = i / Columns, column = i % Columns;
        *at(row, column) = row < rows && column < columns ? m.data[row * m.row_stride + column * m.column_stride] : T{};
      }
    }
  }

  // Two neighbours in a row, from an even column.
  HEED_DEVICE void set(int row, int column, float x, float y) const {
    if constexpr (std::is_same_v<T, float>) {
      at(row, column)[0] = x, at(row, column)[1] = y;
    } else {
      *reinterpret_cast<uint32_t*>(at(row, column)) = pack_bfloat16(x, y);
    }
  }

  // The 16 × 16 bfloat16 from (mn, k) on, as an operand of mma.
  template <Major major, Side side = Side::Left>
  HEED_DEVICE void fragment(uint32_t (&f)[4], int mn, int k) const {
    const Quarters<major, side> own(threadIdx.x % 32);
    const int row = major == Major::K ? mn : k, column = major == Major::K ? k : mn;
    ldmatrix<major == Major::MN>(f, shared_address(at(row + own.row, column + own.column)));
  }

  template <Major major>
  HEED_DEVICE T element(int mn, int k) const {
    return major == Major::K ? *at(mn, k) : *at(k, mn);
  }
};

// Rows × Columns sums in a warp's registers, as the tensor cores lay them out: in each block of 16 × 8, a thread has
// two neighbours in each of two rows, 8 apart. The four threads that share a row are neighbouring lanes.
template <int Rows, int Columns>
struct Sums {
  float values[Rows / 16][Columns / 8][4] = {};

  static HEED_DEVICE int row(int i) { return 8 * i + threadIdx.x % 32 / 4; }
  static HEED_DEVICE int column(int j) { return 8 * j + threadIdx.x % 4 * 2; }

  // Calls f(i, j, left, right) for the pair that this thread has at row(i) and column(j).
  template <class F>
  HEED_DEVICE void each_pair(F f) {
#pragma unroll
    for (int j = 0; j < Columns / 8; ++j) {
#pragma unroll
      for (int i = 0; i < Rows / 8; ++i) f(i, j, pair(i, j)[0], pair(i, j)[1]);
    }
  }
  HEED_DEVICE float* pair(int i, int j) { return values[i / 2][j] + i % 2 * 2; }

  // A warp's 16 rows as wgmma takes its sums.
  HEED_DEVICE auto& flat() { return reinterpret_cast<float(&)[Rows * Columns / 32]>(values); }

  // Rounds a warp's 16 rows to bfloat16, as the left operands of another product: one for each 16 columns.
  HEED_DEVICE void pack(uint32_t (&fragments)[Columns / 16][4]) {
    each_pair([&](int i, int j, float x, float y) { fragments[j / 2][j % 2 * 2 + i] = pack_bfloat16(x, y); });
  }

  // Adds the product of fragments in registers, one for each 16 rows, and the 16 values of b from (n, k) on.
  template <Major MajorB, class B>
  HEED_DEVICE void add_step(const uint32_t (*left)[4], const B& b, int n, int k, int columns = Columns) {
#pragma unroll
    for (int j = 0; j < Columns / 8; j += 2) {
      if (8 * j >= columns) break;
      uint32_t right[4];
      b.template fragment<MajorB, Side::Right>(right, n + 8 * j, k);
#pragma unroll
      for (int i = 0; i < Rows / 16; ++i) {
        mma(values[i][j], left[i], right[0], right[1]);
        mma(values[i][j + 1], left[i], right[2], right[3]);
      }
    }
  }

  // Adds the product of a from row m on and b from column n on, over the first `depth` values of k. It may run on to a
  // multiple of 16, and may skip the columns from `columns` on. Steps of 16 that are `Unrolled` together share the
  // arithmetic of their addresses, and take more registers.
  template <Major MajorA, Major MajorB, int Unrolled = 1, class A, class B>
  HEED_DEVICE void add_product(const A& a, int m, const B& b, int n, int depth, int columns = Columns) {
    if constexpr (sizeof(*a.at(0, 0)) == 2) {
#pragma unroll Unrolled
      for (int k = 0; k < depth; k += 16) {
        uint32_t left[Rows / 16][4];
#pragma unroll
        for (int i = 0; i < Rows / 16; ++i) a.template fragment<MajorA>(left[i], m + 16 * i, k);
        add_step<MajorB>(left, b, n, k, columns);
      }
    } else {
#pragma unroll 1
      for (int k = 0; k < depth; ++k) {
        each_pair([&](int i, int j, float& x, float& y) {
          const float left = a.template element<MajorA>(m + row(i), k);
          x = fmaf(left, b.template element<MajorB>(n + column(j), k), x);
          y = fmaf(left, b.template element<MajorB>(n + column(j) + 1, k), y);
        });
      }
    }
  }
};

// Writes x and, if `both`, y to neighbouring elements of a floating view.
HEED_DEVICE void put_pair(const View& view, Index at, float x, float y, bool both) {
  BFloat16* const half = view.at<BFloat16>() + at;
  if (both && view.dtype == DType::BFloat16 && reinterpret_cast<uintptr_t>(half) % 4 == 0) {
    *reinterpret_cast<uint32_t*>(half) = pack_bfloat16(x, y);
  } else {
    put(view, at, x);
    if (both) put(view, at + 1, y);
  }
}

}  // namespace heed::cuda
