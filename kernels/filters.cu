// What is done to each spectrum in a few sweeps. A table is (n_pixels, n_bands), with rows of NaN for missing pixels.
// A warp takes a pixel, with neighbouring lanes on neighbouring bands; later sweeps find the row in the L1 cache.
#include "common.cuh"

__device__ __forceinline__ double warp_max(double value) { return -warp_min(-value); }

// In place. See References in backends/protocol.py.
template <typename Real>
__global__ void calibrate(Real* table, long long n_pixels, int n_bands, const int* __restrict__ places,
                          const Real* __restrict__ dark, const Real* __restrict__ gain,
                          const Real* __restrict__ ceiling, const int* __restrict__ starts,
                          const int* __restrict__ mends, const Real* __restrict__ shares,
                          const Real* __restrict__ full_scale, double slack) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  const long long place = places[pixel];
  Real* row = table + pixel * n_bands;
  dark += place * n_bands;
  gain += place * n_bands;
  bool saturated = false;
  Real highest = -infinity();
  for (int band = lane_index(); band < n_bands; band += WARP) {
    if (gain[band] == 0) continue;
    saturated |= row[band] >= ceiling[band];
    highest = max(highest, row[band] - full_scale[band]);
  }
  highest = -warp_min(-highest);
  saturated = __ballot_sync(ALL_LANES, saturated) || fabs(highest) < slack;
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
__device__ __forceinline__ Real mended(const Real* x, int n, int i, double noise, double threshold, int widest) {
  for (int width = widest; width > 0; --width) {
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
      const double shoulder = max(rise, 0.0) + SPIKE_DOUBT * own;
      const bool is_box = widest > WIDEST_SPIKE && low - flank > BOX_FLATNESS * (high - flank);
      const bool is_steep = (width <= WIDEST_SPIKE && high - flank > steepness * shoulder) ||
                            (is_box && low - flank > SPIKE_STEEPNESS * shoulder);
      if (is_steep && high - flank > threshold * own && low - flank > 2 * own) {
        return static_cast<Real>(left + (right - left) * (i - start + 1) / (width + 1));
      }
    }
  }
  return x[i];
}

// The mean of size(0) to size(n - 1), each clipped to a few times the last such mean.
template <typename Real, typename Size> __device__ __forceinline__ double clipped_mean(int n, Size size) {
  double mean = infinity();
  for (int round = 0; round < NOISE_ROUNDS; ++round) {
    const Real clip = static_cast<Real>(NOISE_CLIP * mean);
    double sum = 0;
    for (int i = lane_index(); i < n; i += WARP) sum += min(size(i), clip);
    mean = warp_sum(sum) / n;
  }
  return mean;
}

// For the n bands from `first` on. See backends/host/filters.py.
template <typename Real>
__global__ void despike(const Real* __restrict__ table, long long n_pixels, int n_bands, int first, int n,
                        double threshold, bool boxes, Real* __restrict__ out) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  const Real* x = table + pixel * n_bands + first;
  const int widest = min(boxes ? WIDEST_BOX : WIDEST_SPIKE, (n - 1) / 2);
  const double mean = clipped_mean<Real>(n - 2, [=](int i) { return second_difference(x + i, 1); });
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
    for (int k = max(0, i - widest); k <= min(n - 1, i + widest); ++k) top = max(top, x[k]), floor = min(floor, x[k]);
    const bool suspect = widest >= WIDEST_SPIKE && top - floor >= Real(0.99 * threshold * noise);
    out[pixel * n_bands + first + i] = suspect ? mended(x, n, i, noise, threshold, widest) : x[i];
  }
}

// out = rest, but the model where the table has rays: see `mend` in backends/protocol.py. The lane with a ray's top
// writes all of it: tops are more than two widths apart, so no two rays share a band.
template <typename Real>
__global__ void mend(const Real* __restrict__ table, long long n_pixels, int n, const Real* __restrict__ model,
                     const Real* __restrict__ weights, const Real* __restrict__ least, double threshold, int widest,
                     int most, const Real* __restrict__ rest, Real* __restrict__ out) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  const Real *x = table + pixel * n, *fitted = model + pixel * n;
  rest += pixel * n, out += pixel * n;
  const auto z = [=](int i) { return i < 0 || i >= n ? Real(-infinity()) : (x[i] - fitted[i]) * weights[i]; };
  const auto bend = [=](int i) { return second_difference(x + i, 1) * weights[i + 1]; };
  const double own = NOISE_PER_DIFFERENCE * clipped_mean<Real>(n - 2, bend);
  const double misfit = NOISE_PER_RESIDUAL * clipped_mean<Real>(n, [=](int i) { return fabs(z(i)); });
  const double noise = max(own, misfit), explained = misfit < GOOD_FIT * own ? threshold * noise : -infinity();
  const auto plain = [=](int i) { return z(i) < explained || fabs(x[i] - fitted[i]) <= least[i] ? x[i] : rest[i]; };
  for (int i = lane_index(); i < n; i += WARP) out[i] = plain(i);
  __syncwarp();
  int count = 0;
  for (int i = lane_index(); i < n; i += WARP) {
    const Real top = z(i);
    bool is_top = top > Real(threshold * noise) && x[i] - fitted[i] > least[i];
    for (int k = 1; is_top && k <= 2 * widest; ++k) is_top = z(i - k) < top && z(i + k) <= top;
    if (!is_top) continue;
    int start = i, end = i + 1;
    while (end - start < widest && max(z(start - 1), z(end)) > RAY_FOOT * noise) z(start - 1) > z(end) ? --start : ++end;
    const bool is_narrow = max(z(start - 1), z(end)) <= max(RAY_FOOT * noise, RAY_REST * top);
    count += is_narrow ? 1 : most;
    const int first = max(0, start - RAY_FLANK), last = min(n, end + RAY_FLANK), n_flank = last - first - (end - start);
    double sum = 0, squares = 0;
    Real low = fitted[first], high = low;
    for (int k = first; k < last; ++k) {
      low = min(low, fitted[k]), high = max(high, fitted[k]);
      const double value = k < start || k >= end ? z(k) : Real(0);
      sum += value, squares += value * value;
    }
    const double level = sum / n_flank, spread = sqrt(max(squares / n_flank - level * level, 0.0));
    if (!(is_narrow && x[i] - fitted[i] > RAY_RELIEF * (high - low) && top - level > threshold * spread)) continue;
    for (int k = start; k < end; ++k) out[k] = static_cast<Real>(fitted[k] + level / weights[k]);
  }
  if (warp_sum(count) <= most) return;
  __syncwarp();
  for (int i = lane_index(); i < n; i += WARP) out[i] = plain(i);
}
