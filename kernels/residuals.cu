// Backend.residual_sums. A warp takes CHUNK pixels, 32 columns of [R, A] with a lane on each, and 8 rows of the
// product: the grid is (chunks * groups of columns / WARPS, groups of rows). It works on 32 pixels at a time, whose
// amounts go through shared memory. partials is (chunks, n_spectra + 1, n_bands + n_spectra); its last row takes
// each column's sum of squares. spectra may be null.
#include "tile.cuh"

constexpr int WARPS = 4, GROUP = 8;

// Lane i puts a group of pixel i's scaled amounts in quads[..][i]: zeros if it is absent, or past the last spectrum.
// Neighbouring lanes store neighbouring quads, which avoids bank conflicts.
template <typename Real>
__device__ __forceinline__ void share_amounts(const Real* own, const Real* scales, int first, int n_spectra,
                                              bool present, Quad<Real> (&quads)[GROUP / 4][WARP]) {
  __syncwarp();
#pragma unroll
  for (int k = 0; k < GROUP; ++k) {
    quads[k / 4][lane_index()].at[k % 4] = present && first + k < n_spectra ? own[first + k] * scales[first + k] : Real(0);
  }
  __syncwarp();
}

template <typename Stored>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    residual_sums(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ amounts,
                  const RealOf<Stored>* __restrict__ scales, int n_spectra,
                  const RealOf<Stored>* __restrict__ spectra, int pitch,
                  double* __restrict__ partials) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  __shared__ Quad<Real> shared[WARPS][GROUP / 4][WARP];
  auto& quads = shared[threadIdx.x / WARP];
  const int lane = lane_index(), width = n_bands + n_spectra, n_across = (width + WARP - 1) / WARP;
  const long long chunk = warp_index() / n_across, end = min(n_pixels, (chunk + 1) * CHUNK);
  if (chunk * CHUNK >= n_pixels) return;
  const int column = warp_index() % n_across * WARP + lane, first_row = blockIdx.y * GROUP;
  const int amount = min(max(column - n_bands, 0), n_spectra - 1);
  const Band<Stored> band = tile.band(column);

  double totals[GROUP + 1] = {};
  for (long long first = chunk * CHUNK; first < end; first += WARP) {
    const int count = tile.count_from(first, WARP);
    const Real* own = amounts + (first + min(lane, count - 1)) * n_spectra;
    const bool present = lane < count && own[0] == own[0];
    Real left[WARP];
    if (column < n_bands) {
      Stored raw[WARP];
      tile.load(first, count, column, raw);
#pragma unroll
      for (int i = 0; i < WARP; ++i) left[i] = band.decode(raw[i]);
    } else {
      Tile<Real>{amounts, nullptr, n_pixels, n_spectra}.load(first, count, amount, left);
#pragma unroll
      for (int i = 0; i < WARP; ++i) left[i] *= scales[amount];
    }
    const unsigned all_present = __ballot_sync(ALL_LANES, present);
    for (int k = 0; spectra && k < n_spectra; k += GROUP) {
      share_amounts(own, scales, k, n_spectra, present, quads);
      Real spectrum[GROUP];
#pragma unroll
      for (int j = 0; j < GROUP; ++j) {
        spectrum[j] = column < n_bands && k + j < n_spectra ? spectra[static_cast<long long>(k + j) * pitch + column] : Real(0);
      }
#pragma unroll
      for (int i = 0; i < WARP; ++i) {
#pragma unroll
        for (int j = 0; j < GROUP; ++j) left[i] -= quads[j / 4][i].at[j % 4] * spectrum[j];
      }
    }
    if (!spectra || n_spectra > GROUP) share_amounts(own, scales, first_row, n_spectra, present, quads);
    Real sums[GROUP + 1] = {};
#pragma unroll
    for (int i = 0; i < WARP; ++i) {
      const Real value = all_present >> i & 1 ? left[i] : Real(0);
#pragma unroll
      for (int q = 0; q < GROUP / 4; ++q) add_multiple<1>(sums + 4 * q, value, quads[q][i].at);
      sums[GROUP] += value * value;
    }
#pragma unroll
    for (int j = 0; j <= GROUP; ++j) totals[j] += sums[j];
  }

  if (column >= width) return;
  double* out = partials + chunk * (n_spectra + 1) * width + column;
#pragma unroll
  for (int j = 0; j < GROUP; ++j) {
    if (first_row + j < n_spectra) out[static_cast<long long>(first_row + j) * width] = totals[j];
  }
  if (first_row == 0) out[static_cast<long long>(n_spectra) * width] = totals[GROUP];
}
