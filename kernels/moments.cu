// Counts, sums and sums of products of a tile's pixels. No decoded copy of the tile is made.
#include "tile.cuh"

// Counts the pixels without a value in each band, the missing and the filled, and flags the rest.
// A warp takes 32 pixels, and its lanes take neighbouring bands. The atomics add integers, and a
// clean tile makes none.
template <typename Stored>
__global__ void __launch_bounds__(4 * WARP, IS_SLIM<Stored> ? 6 : 4)
    census(TILE_PARAMETERS, const WideOf<Stored>* __restrict__ fill, bool* __restrict__ usable, long long* counts) {
  const Tile<Stored> tile TILE;
  const long long first = warp_index() * WARP;
  if (first >= n_pixels) return;
  const int lane = lane_index(), count = tile.count_from(first, WARP);
  const unsigned existing = ALL_LANES >> (WARP - count);
  const unsigned masked = __ballot_sync(ALL_LANES, lane < count && !tile.is_valid(first + lane));
  auto* totals = reinterpret_cast<unsigned long long*>(counts);

  unsigned missing = masked, unlike_fill = 0;  // one bit for each pixel
  for (int index = lane; index < n_bands; index += WARP) {
    const Band<Stored> band = tile.band(index);
    Stored raw[WARP];
    tile.load(first, count, index, raw);
    unsigned absent = masked;
#pragma unroll
    for (int i = 0; i < WARP; ++i) absent |= unsigned(!band.has_value(raw[i])) << i;
    absent &= existing;
    if (absent) atomicAdd(totals + index, static_cast<unsigned long long>(__popc(absent)));
    if (band.gain == 0) continue;
    missing |= absent;
    if (unlike_fill == ALL_LANES) continue;  // as it mostly is after the lane's first band
    const WideOf<Stored> filling = fill[index];
#pragma unroll
    for (int i = 0; i < WARP; ++i) unlike_fill |= unsigned(WideOf<Stored>(raw[i]) != filling) << i;
  }
  for (int gap = WARP / 2; gap > 0; gap /= 2) {
    missing |= __shfl_xor_sync(ALL_LANES, missing, gap);
    unlike_fill |= __shfl_xor_sync(ALL_LANES, unlike_fill, gap);
  }
  const unsigned filled = existing & ~missing & ~unlike_fill;
  if (lane < count) usable[first + lane] = !((missing | filled) >> lane & 1);
  const unsigned counted = lane == 0 ? missing : lane == 1 ? filled : 0;
  if (counted) atomicAdd(totals + n_bands + lane, static_cast<unsigned long long>(__popc(counted)));
}

constexpr int SIDE = 64;         // bands along a block's square of products, and threads in a block
constexpr int HALF = SIDE / 2;   // a square has four quadrants

// Pixels in shared memory at a time. As many wait in registers.
template <typename Stored> constexpr int STAGE_OF = IS_SLIM<Stored> ? 16 : 4;

// Adds the staged pixels to a thread's 4 x 4 products in each quadrant that is needed.
template <bool DIAGONAL, bool NARROW, typename Real, int STAGE>
__device__ __forceinline__ void multiply(const Real (&left)[STAGE][SIDE], const Real (&right)[STAGE][SIDE], int row,
                                         int column, Real (&products)[8][8]) {
#pragma unroll 4
  for (int i = 0; i < STAGE; ++i) {
    const Quad<Real> a[2] = {load_quad(&left[i][row]), load_quad(&left[i][HALF + row])};
    const Quad<Real> b[2] = {load_quad(&right[i][column]), load_quad(&right[i][HALF + column])};
#pragma unroll
    for (int r = 0; r < 8; ++r) {
#pragma unroll
      for (int c = 0; c < 8; ++c) {
        const bool unneeded = (DIAGONAL && r / 4 > c / 4) || (NARROW && c >= 4);
        if (!unneeded) products[r][c] += a[r / 4].at[r % 4] * b[c / 4].at[c % 4];
      }
    }
  }
}

// Decodes one band of a stage's pixels into shared memory, and returns their sum. Unusable pixels become 0.
template <typename Stored, int STAGE>
__device__ __forceinline__ RealOf<Stored> stage(const Stored (&raw)[STAGE], unsigned usable, const Band<Stored>& band,
                                                RealOf<Stored> (&staged)[STAGE][SIDE]) {
  if (band.gain == 0) usable = 0;
  RealOf<Stored> sum = 0;
#pragma unroll
  for (int i = 0; i < STAGE; ++i) sum += staged[i][threadIdx.x] = usable & 1u << i ? band.decode_known(raw[i]) : 0;
  return sum;
}

// Sums the upper triangle of the usable pixels' outer products, and the pixels themselves.
// blockIdx.x names a 64 x 64 square of the triangle, so neighbouring blocks share their reads.
// blockIdx.y names a slice: every gridDim.y-th chunk of pixels. A thread keeps 8 x 8 products in
// registers, and adds them to the slice's float64 matrix after each chunk.
// partials is (slices, pitch + 1, pitch), zeroed; the last row takes the sums of the pixels.
template <typename Stored>
__global__ void __launch_bounds__(SIDE, 1)
    sum_products(TILE_PARAMETERS, const bool* __restrict__ usable, int chunk, int pitch, double* __restrict__ partials) {
  using Real = RealOf<Stored>;
  constexpr int STAGE = STAGE_OF<Stored>;
  const Tile<Stored> tile TILE;
  __shared__ __align__(16) Real left[STAGE][SIDE];
  __shared__ __align__(16) Real right[STAGE][SIDE];

  int down = blockIdx.x, across = 0;
  while (down > across) down -= ++across;
  const bool diagonal = down == across, narrow = n_bands - across * SIDE <= HALF;
  const Band<Stored> left_band = tile.band(down * SIDE + threadIdx.x);
  const Band<Stored> right_band = tile.band(across * SIDE + threadIdx.x);
  // Of four neighbouring lanes, two share each quad of rows and two each quad of columns: that halves the loads' cost.
  const int lane = lane_index(), row = (threadIdx.x / 16 * 2 + lane % 2) * 4, column = lane / 2 % 8 * 4;
  double* slice = partials + static_cast<long long>(blockIdx.y) * (pitch + 1) * pitch;
  double* square = slice + static_cast<long long>(down * SIDE + row) * pitch + across * SIDE + column;

  for (long long start = blockIdx.y * chunk; start < n_pixels; start += gridDim.y * chunk) {
    Real products[8][8] = {};
    double sum = 0;
    const long long end = min(n_pixels, start + chunk);
    Stored raw_left[STAGE], raw_right[STAGE] = {};
    unsigned char flag;
    auto fetch = [&](long long first) {
      const int count = tile.count_from(first, STAGE);
      flag = lane < count ? reinterpret_cast<const unsigned char*>(usable)[first + lane] : 0;
      tile.load(first, count, left_band.index, raw_left);
      if (!diagonal) tile.load(first, count, right_band.index, raw_right);
    };
    fetch(start);
    for (long long next = start + STAGE; next < end + STAGE; next += STAGE) {
      const unsigned flags = __ballot_sync(ALL_LANES, flag);
      if (diagonal) sum += stage(raw_left, flags, left_band, left);
      else stage(raw_left, flags, left_band, left), stage(raw_right, flags, right_band, right);
      if (next < end) fetch(next);  // it arrives during the products
      __syncthreads();
      if (diagonal && narrow) multiply<true, true>(left, left, row, column, products);
      else if (diagonal) multiply<true, false>(left, left, row, column, products);
      else if (narrow) multiply<false, true>(left, right, row, column, products);
      else multiply<false, false>(left, right, row, column, products);
      __syncthreads();
    }
#pragma unroll
    for (int r = 0; r < 8; ++r) {
      double* totals = square + static_cast<long long>(r / 4 * HALF + r % 4) * pitch;
#pragma unroll
      for (int c = 0; c < 8; ++c) {
        const bool unneeded = (diagonal && r / 4 > c / 4) || (narrow && c >= 4);
        if (!unneeded) totals[c / 4 * HALF + c % 4] += products[r][c];
      }
    }
    if (diagonal) slice[static_cast<long long>(pitch) * pitch + down * SIDE + threadIdx.x] += sum;
  }
}
