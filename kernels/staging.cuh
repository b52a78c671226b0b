// For kernels in which a thread computes whole pixels. Its warp reads 32 bands of 32 or 64 pixels with neighbouring
// lanes on neighbouring bands, and turns them round in shared memory.
#include "tile.cuh"

constexpr int WARPS = 4;  // in a block

// With two pixels in a thread, each weight is loaded half as often.
template <typename Stored> constexpr int PIXELS_OF = IS_SLIM<Stored> ? 2 : 1;

// That share an SM, at least: this keeps a thread to 128 registers.
template <typename Stored> constexpr int BLOCKS_OF = IS_SLIM<Stored> ? 4 : 1;

// The extra column avoids bank conflicts.
template <typename Real, int ROWS = WARP> using Square = Real[ROWS][WARP + 1];

// Rows past the tile's end mean nothing.
template <typename Stored, int ROWS>
__device__ __forceinline__ void stage(const Tile<Stored>& tile, long long first, int count, int first_band,
                                      Square<RealOf<Stored>, ROWS>& square) {
  const Band<Stored> band = tile.band(first_band + lane_index());
  Stored raw[ROWS];
  tile.load(first, count, band.index, raw);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < ROWS; ++i) square[i][lane_index()] = band.decode(raw[i]);
  __syncwarp();
}

// Calls visit(p, band, value) for the bands before `end` of the lane's pixels, which are `first + 32 p + lane`.
template <typename Stored, int ROWS, typename Visitor>
__device__ __forceinline__ void each_band(const Tile<Stored>& tile, long long first, int count, int end,
                                          Square<RealOf<Stored>, ROWS>& square, Visitor visit) {
  for (int first_band = 0; first_band < end; first_band += WARP) {
    stage(tile, first, count, first_band, square);
    const int depth = min(WARP, end - first_band);
    // Four bands of doubles at once would spill registers on sm_120.
#pragma unroll(sizeof(RealOf<Stored>) == 8 ? 2 : 4)
    for (int b = 0; b < depth; ++b) {
#pragma unroll
      for (int p = 0; p < ROWS / WARP; ++p) visit(p, first_band + b, square[p * WARP + lane_index()][b]);
    }
  }
}

// Writes each lane's COUNT results to its row of out (n_pixels, width), from first_column on, with neighbouring
// lanes on neighbouring values. What is not wanted or not finite becomes NaN.
template <int COUNT, typename Real, int ROWS>
__device__ __forceinline__ void write_rows(const Real* results, bool wanted, Square<Real, ROWS>& square, long long first,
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
