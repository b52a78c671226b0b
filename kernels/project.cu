// Pixels times a narrow matrix, and what such a model leaves over.
#include "staging.cuh"

// out (n_pixels, width) = the decoded bands that are listed, and NaN for missing pixels. A warp for each pixel.
template <typename Stored>
__global__ void decode(TILE_PARAMETERS, const int* __restrict__ bands, int width, RealOf<Stored>* __restrict__ out) {
  const Tile<Stored> tile TILE;
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  auto decoded = [&](int band) { return tile.band(band).decode(values[pixel * n_bands + band]); };
  bool missing = !tile.is_valid(pixel);
  for (int band = lane_index(); band < n_bands; band += WARP) missing |= !isfinite(decoded(band));
  missing = __ballot_sync(ALL_LANES, missing);
  for (int column = lane_index(); column < width; column += WARP) {
    out[pixel * width + column] = missing ? RealOf<Stored>(not_a_number()) : decoded(bands[column]);
  }
}

// out (n_pixels, width) = decoded @ weights (n_bands, pitch), and NaN for missing pixels.
// A block makes 4 * QUADS columns. The blocks of one run of pixels are neighbours, to share reads.
template <typename Stored, int QUADS>
__global__ void __launch_bounds__(WARPS * WARP, BLOCKS_OF<Stored>)
    project(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ weights, int pitch, int width,
            RealOf<Stored>* __restrict__ out) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  constexpr int PIXELS = PIXELS_OF<Stored>;
  __shared__ Square<Real, PIXELS * WARP> squares[WARPS];
  const int n_panels = pitch / PANEL, first_column = blockIdx.x % n_panels * PANEL, warp = threadIdx.x / WARP;
  const long long first = (static_cast<long long>(blockIdx.x / n_panels) * WARPS + warp) * PIXELS * WARP;
  if (first >= n_pixels) return;
  const int count = tile.count_from(first, PIXELS * WARP);

  Real sums[PIXELS][4 * QUADS] = {};
  each_band(tile, first, count, n_bands, squares[warp], [&](int p, int band, Real x) {
    add_multiple<QUADS>(sums[p], x, weights + first_column + static_cast<long long>(band) * pitch);
  });

#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const int own = p * WARP + lane_index(), n_rows = min(count - p * WARP, WARP);
    const bool wanted = own < count && tile.is_valid(first + own);
    write_rows<4 * QUADS>(sums[p], wanted, squares[warp], first + p * WARP, n_rows, first_column, width, out);
  }
}

// out (n_pixels) = the norm of decoded - amounts (n_pixels, n_spectra) @ spectra (n_spectra, pitch).
// The squares are summed in float64, since they leave float32's range.
template <typename Stored>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    residual_norms(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ amounts,
                   const RealOf<Stored>* __restrict__ spectra, int n_spectra, int pitch,
                   RealOf<Stored>* __restrict__ out) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  __shared__ Square<Real> squares[WARPS];
  const long long first = warp_index() * WARP;
  if (first >= n_pixels) return;
  const int lane = lane_index(), count = tile.count_from(first, WARP);
  const Real* own_amounts = amounts + (first + min(lane, count - 1)) * n_spectra;
  Square<Real>& square = squares[threadIdx.x / WARP];

  double sum = 0;
  for (int band = 0; band < pitch; band += PANEL) {
    if (band % WARP == 0) stage(tile, first, count, band, square);
    Real left[PANEL];
#pragma unroll
    for (int b = 0; b < PANEL; ++b) left[b] = square[lane][band % WARP + b];
    for (int k = 0; k < n_spectra; ++k) {
      add_multiple<PANEL / 4>(left, -own_amounts[k], spectra + static_cast<long long>(k) * pitch + band);
    }
#pragma unroll
    for (int b = 0; b < PANEL; ++b) sum += static_cast<double>(left[b]) * left[b];
  }
  if (lane < count) out[first + lane] = static_cast<Real>(sqrt(sum));
}

// out (n_pixels, n_means) = |(decoded - mean) @ factor|², and NaN for missing pixels. means is (n_means, pitch).
// factors is (n_means, pitch / PANEL, pitch, PANEL) and upper triangular, so a panel needs no bands past its own.
// A block takes one mean. The blocks of one run of pixels are neighbours, to share reads.
template <typename Stored>
__global__ void __launch_bounds__(WARPS * WARP, BLOCKS_OF<Stored>)
    mahalanobis(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ means, const RealOf<Stored>* __restrict__ factors,
                int n_means, int pitch, RealOf<Stored>* __restrict__ out) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  constexpr int PIXELS = PIXELS_OF<Stored>;
  __shared__ Square<Real, PIXELS * WARP> squares[WARPS];
  const int warp = threadIdx.x / WARP;
  const long long which = blockIdx.x % n_means;
  const long long first = (static_cast<long long>(blockIdx.x / n_means) * WARPS + warp) * PIXELS * WARP;
  if (first >= n_pixels) return;
  const int count = tile.count_from(first, PIXELS * WARP);
  const Real* mean = means + which * pitch;

  Real totals[PIXELS] = {};
  for (int column = 0; column < pitch; column += PANEL) {
    const Real* panel = factors + (which * pitch + column) * pitch;
    Real sums[PIXELS][PANEL] = {};
    each_band(tile, first, count, min(column + PANEL, n_bands), squares[warp], [&](int p, int band, Real x) {
      add_multiple<PANEL / 4>(sums[p], x - mean[band], panel + band * PANEL);
    });
#pragma unroll
    for (int k = 0; k < PIXELS * PANEL; ++k) totals[k / PANEL] += sums[k / PANEL][k % PANEL] * sums[k / PANEL][k % PANEL];
  }
#pragma unroll
  for (int p = 0; p < PIXELS; ++p) {
    const long long pixel = first + p * WARP + lane_index();
    if (pixel >= n_pixels) return;
    out[pixel * n_means + which] = tile.is_valid(pixel) && isfinite(totals[p]) ? totals[p] : Real(not_a_number());
  }
}
