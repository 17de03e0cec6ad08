// A tile of bfloat16 that one warp has to itself, so that filling and emptying it needs no barrier across the block.
// Its matrices have aligned rows of a multiple of 8 columns.
#pragma once

#include "cuda/tile.cuh"

namespace heed::cuda {

// What one thread can move with one instruction.
template <class T>
struct alignas(16) Sixteen {
  T values[16 / sizeof(T)];
};

template <int Rows, int Columns>
struct WarpTile {
  static constexpr int kRowBytes = 2 * Columns, kBytes = Rows * kRowBytes;

  char* base;

  // Starts to fill the tile from row `first` of m on, with zeros beyond its edges. The values are there after
  // cp_async_commit, cp_async_wait and __syncwarp.
  HEED_DEVICE void load(const Matrix<BFloat16>& m, int first) const {
    each_piece(m, first, [&](Place place, const BFloat16* global, bool inside) {
      cp_async(address(place), global, inside ? 16 : 0);
    });
  }

  // Writes sums to m from row `first` on, as far as its edges. They pass through the tile to leave as whole rows.
  HEED_DEVICE void store(Sums<Rows, Columns>& sums, const Matrix<BFloat16>& m, int first) const {
    const uint32_t lane = fresh(threadIdx.x) % 32;
    __syncwarp();
    sums.each_pair([&](int i, int j, float x, float y) {
      *pointer<uint32_t>({lane / 4, lane % 4 * 4, 8 * i, 16 * j}) = pack_bfloat16(x, y);
    });
    __syncwarp();
    each_piece(m, first, [&](Place place, const BFloat16* global, bool inside) {
      const Sixteen<uint32_t> piece = *pointer<Sixteen<uint32_t>>(place);
      if (inside) *reinterpret_cast<Sixteen<uint32_t>*>(const_cast<BFloat16*>(global)) = piece;
    });
    __syncwarp();
  }

  // As in Tile.
  template <Major major, Side side = Side::Left>
  HEED_DEVICE void fragment(uint32_t (&f)[4], int mn, int k) const {
    using Own = Quarters<major, side>;
    // There are the registers to keep the addresses of only one order around a loop.
    const Own own((Own::kDownFirst ? threadIdx.x : fresh(threadIdx.x)) % 32);
    const int row = major == Major::K ? mn : k, column = major == Major::K ? k : mn;
    ldmatrix<major == Major::MN>(f, address({own.row, 2 * own.column, row, 2 * column}));
  }

  // 16 rows from `row` on, times the transpose of b.
  template <int Count>
  HEED_DEVICE Sums<16, Count> times_transposed(int row, const WarpTile<Count, Columns>& b) const {
    Sums<16, Count> sums;
#pragma unroll
    for (int k = 0; k < Columns; k += 16) {
      uint32_t left[4];
      fragment<Major::K>(left, row, k);
      sums.template add_step<Major::K>(&left, b, 0, k);
    }
    return sums;
  }

  // The dot product of each of 16 rows with the same row of b, for the two rows that a thread has a share in.
  HEED_DEVICE void row_products(const WarpTile<16, Columns>& b, float (&products)[2]) const {
    Sums<16, 16> all = times_transposed(0, b);
    const int offset = all.row(0) - all.column(0);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      products[i] = across_lanes<4>(offset == 0 ? all.pair(i, i)[0] : offset == 1 ? all.pair(i, i)[1] : 0, Plus{});
    }
  }

 private:
  // A row and a byte in it, each as the lane's part and a constant with no bit in common. Kept apart, they let many
  // addresses share a register. Chunks are permuted as in Tile, and rows of 64 bytes are taken in twos for that.
  struct Place {
    uint32_t own_row, own_byte;
    int row, byte;

    static HEED_DEVICE uint32_t flip(uint32_t r) { return (kRowBytes == 64 ? r / 2 % 4 : r % 8) * 16; }
    HEED_DEVICE uint32_t own() const {
      return (own_row * kRowBytes + (own_byte ^ flip(own_row))) ^ (byte % 128 ^ flip(row));
    }
    HEED_DEVICE uint32_t constant() const { return row * kRowBytes + byte / 128 * 128; }
  };
  HEED_DEVICE uint32_t address(Place place) const { return shared_address(base) + place.own() + place.constant(); }
  template <class T>
  HEED_DEVICE T* pointer(Place place) const {
    return reinterpret_cast<T*>(base + place.own() + place.constant());
  }

  template <class F>
  HEED_DEVICE void each_piece(const Matrix<BFloat16>& m, int first, F f) const {
    constexpr int kAcross = Columns / 8, kDown = 32 / kAcross;
    const uint32_t lane = fresh(threadIdx.x) % 32, row = lane / kAcross, column = lane % kAcross * 8;
    const int rows = column < uint32_t(m.columns) ? int(m.rows) - first - int(row) : 0;
    const BFloat16* global = m.data + (first + row) * m.row_stride + column;
#pragma unroll
    for (int i = 0; i < Rows; i += kDown, global += kDown * m.row_stride) f({row, 2 * column, i, 0}, global, i < rows);
  }
};

}  // namespace heed::cuda
