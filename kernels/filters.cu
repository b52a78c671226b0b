// What is done to each spectrum in a few sweeps. A table is (n_pixels, n_bands), with rows of NaN for missing pixels.
// A warp takes a pixel, with neighbouring lanes on neighbouring bands; later sweeps find the row in the L1 cache.
#include "common.cuh"

__device__ __forceinline__ double warp_max(double value) { return -warp_min(-value); }

// In place. See References in backends/protocol.py.
template <typename Real>
__global__ void calibrate(Real* table, long long n_pixels, int n_bands, const int* __restrict__ places,
                          const Real* __restrict__ dark, const Real* __restrict__ gain,
                          const Real* __restrict__ ceiling, const int* __restrict__ starts,
                          const int* __restrict__ mends, const Real* __restrict__ shares) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  const long long place = places[pixel];
  Real* row = table + pixel * n_bands;
  dark += place * n_bands;
  gain += place * n_bands;
  bool saturated = false;
  for (int band = lane_index(); band < n_bands; band += WARP) saturated |= gain[band] != 0 && row[band] >= ceiling[band];
  saturated = __ballot_sync(ALL_LANES, saturated);
  for (int band = lane_index(); band < n_bands; band += WARP) {
    row[band] = saturated ? Real(not_a_number()) : (row[band] - dark[band]) * gain[band];
  }
  __syncwarp();
  // Dead elements are filled only from live ones, so no lane reads what another writes.
  for (long long k = starts[place] + lane_index(); k < starts[place + 1]; k += WARP) {
    const Real left = row[mends[3 * k + 1]], right = row[mends[3 * k + 2]];
    row[mends[3 * k]] = left + shares[k] * (right - left);
  }
}

// out (n_pixels, width) = table times a matrix of Diagonals. Each half of a warp makes a panel of outputs.
template <typename Real>
__global__ void weigh(const Real* __restrict__ table, long long n_pixels, int n_bands, const int* __restrict__ starts,
                      const int* __restrict__ offsets, const Real* __restrict__ weights, int width,
                      Real* __restrict__ out) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  const Real* row = table + pixel * n_bands;
  for (int column = lane_index(); column < width; column += WARP) {
    const int panel = column / PANEL, lane = column % PANEL;
    Real sum = 0;
    for (long long k = starts[panel]; k < starts[panel + 1]; ++k) {
      sum += row[min(max(offsets[k] + lane, 0), n_bands - 1)] * weights[k * PANEL + lane];
    }
    out[pixel * width + column] = sum;
  }
}

// In place. The sums are in float64, since squares leave float32's range.
template <typename Real>
__global__ void normalize(Real* table, long long n_pixels, int n_bands, int kind, const double* __restrict__ weights,
                          int anchor, double most) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  Real* row = table + pixel * n_bands;
  const Real origin = kind == SNV ? row[anchor] : row[anchor] * 0;
  double sum = 0, squares = 0, count = 0;
  for (int band = lane_index(); band < n_bands; band += WARP) {
    const double value = (static_cast<double>(row[band]) - origin) * weights[band];
    sum = kind == PEAK ? max(sum, fabs(value)) : sum + (kind == AREA ? fabs(value) : value);
    squares += value * value;
    count += weights[band];
  }
  double mean = 0, size;
  if (kind == SNV) {
    count = warp_sum(count);
    mean = warp_sum(sum) / count;
    size = sqrt(max(warp_sum(squares) / count - mean * mean, 0.0));
  } else {
    size = kind == PEAK ? warp_max(sum) : kind == AREA ? warp_sum(sum) : sqrt(warp_sum(squares));
  }
  const Real factor = size * most > 1 ? static_cast<Real>(1 / size) : Real(0);
  __syncwarp();  // all have read the origin
  for (int band = lane_index(); band < n_bands; band += WARP) row[band] = (row[band] - origin - Real(mean)) * factor;
}

template <typename Real> __device__ __forceinline__ Real second_difference(const Real* x, int step) {
  return fabs((x[0] - x[step]) + (x[2 * step] - x[step]));
}

template <typename Real> __device__ __forceinline__ double roughness(const Real* x, int n, int first) {
  if (first < 0 || first + NOISE_BANDS > n) return infinity();
  double sum = 0;
  for (int k = first; k < first + NOISE_BANDS - 4; ++k) sum += second_difference(x + k, 2);
  return NOISE_PER_DIFFERENCE * sum / (NOISE_BANDS - 4);
}

// The line between the flanks of the widest spike that band i lies in; or else its own value.
template <typename Real>
__device__ __forceinline__ Real mended(const Real* x, int n, int i, double noise, double threshold) {
  for (int width = WIDEST_SPIKE; width > 0; --width) {
    for (int start = max(0, i - width + 1); start <= min(i, n - width); ++start) {
      const int end = start + width;  // past an end of the stretch, the flank is that of the other side
      const double left = x[start ? start - 1 : end], right = x[end < n ? end : start - 1], flank = max(left, right);
      Real low = x[start], high = low;
      for (int k = start + 1; k < end; ++k) low = min(low, x[k]), high = max(high, x[k]);
      if (!(high - flank > threshold * noise && low - flank > 2 * noise)) continue;
      const double near = min(roughness(x, n, start - NOISE_BANDS), roughness(x, n, end));
      const double own = near < infinity() ? max(noise, near) : noise;
      const double rise = (left + right - x[start > 1 ? start - 2 : end + 1] - x[end + 1 < n ? end + 1 : start - 2]) / 2;
      const double steepness = width == WIDEST_SPIKE ? WIDE_SPIKE_STEEPNESS : SPIKE_STEEPNESS;
      if (high - flank > max(threshold * own, steepness * (max(rise, 0.0) + SPIKE_DOUBT * own)) && low - flank > 2 * own) {
        return static_cast<Real>(left + (right - left) * (i - start + 1) / (width + 1));
      }
    }
  }
  return x[i];
}

// For the n bands from `first` on. See backends/host/filters.py.
template <typename Real>
__global__ void despike(const Real* __restrict__ table, long long n_pixels, int n_bands, int first, int n,
                        double threshold, Real* __restrict__ out) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  const Real* x = table + pixel * n_bands + first;
  const bool is_long = n > 2 * WIDEST_SPIKE;
  double mean = infinity();
  for (int round = 0; is_long && round < NOISE_ROUNDS; ++round) {
    const Real clip = static_cast<Real>(NOISE_CLIP * mean);
    double sum = 0;
    for (int i = lane_index(); i < n - 2; i += WARP) sum += min(second_difference(x + i, 1), clip);
    mean = warp_sum(sum) / (n - 2);
  }
  Real least = infinity();
  int n_steps = 0;
  for (int i = lane_index(); i < n - 2; i += WARP) {
    const Real size = second_difference(x + i, 1);
    if (size > 0) least = min(least, size), ++n_steps;
  }
  least = warp_min(least);
  const double noise = max(NOISE_PER_DIFFERENCE * mean, warp_sum(n_steps) > NOISE_STEPS ? least / 2.0 : 0.0);
  for (int i = lane_index(); i < n; i += WARP) {
    Real top = x[i], floor = x[i];  // most bands have nothing high near them
    for (int k = max(0, i - WIDEST_SPIKE); k <= min(n - 1, i + WIDEST_SPIKE); ++k) top = max(top, x[k]), floor = min(floor, x[k]);
    const bool suspect = is_long && top - floor >= Real(0.99 * threshold * noise);
    out[pixel * n_bands + first + i] = suspect ? mended(x, n, i, noise, threshold) : x[i];
  }
}
