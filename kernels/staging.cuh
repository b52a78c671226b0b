// For kernels in which a thread computes one pixel. Its warp reads 32 pixels x 32 bands with neighbouring
// lanes on neighbouring bands, and turns that square round in shared memory.
#include "tile.cuh"

constexpr int WARPS = 4;  // in a block

template <typename Real> using Square = Real[WARP][WARP + 1];  // the extra column avoids bank conflicts

// Rows past the tile's end repeat the last pixel.
template <typename Stored>
__device__ __forceinline__ void stage(const Tile<Stored>& tile, long long first, int count, int first_band,
                                      Square<RealOf<Stored>>& square) {
  const Band<Stored> band = tile.band(first_band + lane_index());
  const Stored* column = tile.values + first * tile.n_bands + band.index;
  __syncwarp();
  Stored raw[WARP];
#pragma unroll
  for (int i = 0; i < WARP; ++i) raw[i] = column[min(i, count - 1) * tile.n_bands];
#pragma unroll
  for (int i = 0; i < WARP; ++i) square[i][lane_index()] = band.decode(raw[i]);
  __syncwarp();
}

// Writes each lane's COUNT results to its row of out (n_pixels, width), from first_column on, with neighbouring
// lanes on neighbouring values. What is not wanted or not finite becomes NaN.
template <int COUNT, typename Real>
__device__ __forceinline__ void write_rows(const Real* results, bool wanted, Square<Real>& square, long long first,
                                           int count, int first_column, int width, Real* out) {
  const int lane = lane_index(), n_columns = min(COUNT, width - first_column);
  // The rows lie end to end, with a gap after each one that ends on the last bank: no bank conflicts either way.
  Real* packed = reinterpret_cast<Real*>(&square);
  auto start = [&](int row) { return row * n_columns + row * (n_columns & -n_columns) / WARP; };
  __syncwarp();
#pragma unroll
  for (int k = 0; k < COUNT; ++k) {
    if (k < n_columns) packed[start(lane) + k] = wanted && isfinite(results[k]) ? results[k] : Real(not_a_number());
  }
  __syncwarp();
  for (int i = lane; i < count * n_columns; i += WARP) {
    const int row = i / n_columns, column = i % n_columns;
    out[(first + row) * width + first_column + column] = packed[start(row) + column];
  }
}
