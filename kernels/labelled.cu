// Sums of the pixels that share a label, with no atomics. order lists the pixels by label, and labels is in that
// order. It is cut into stretches of `stretch` pixels, and stretch s puts its sum for label l in row s + l of
// partials (stretches + n_labels, n_bands + 1): both only rise, so no two sums share a row.
#include "tile.cuh"

// A warp for each stretch, and a lane for each band. The last column counts the pixels.
template <typename Stored>
__global__ void sum_stretches(TILE_PARAMETERS, const long long* __restrict__ order, const int* __restrict__ labels,
                              int stretch, double* __restrict__ partials) {
  const Tile<Stored> tile TILE;
  const long long first = warp_index() * stretch, end = min(first + stretch, n_pixels);
  for (int column = lane_index(); column <= n_bands; column += WARP) {
    const Band<Stored> band = tile.band(column);
    double sum = 0;
    for (long long i = first; i < end; ++i) {
      if (labels[i] < 0) continue;
      sum += column < n_bands ? band.decode(values[order[i] * n_bands + column]) : RealOf<Stored>(1);
      if (i + 1 < end && labels[i + 1] == labels[i]) continue;
      partials[(warp_index() + labels[i]) * (n_bands + 1) + column] = sum;
      sum = 0;
    }
  }
}

__device__ __forceinline__ long long count_below(const int* labels, long long count, long long label) {
  long long low = 0;
  while (low < count) {
    const long long middle = (low + count) / 2;
    if (labels[middle] < label) low = middle + 1;
    else count = middle;
  }
  return low;
}

// A thread for each value of out (n_labels, width).
template <typename Real>
__global__ void sum_labels(const int* __restrict__ labels, long long n_pixels, int stretch,
                           const Real* __restrict__ partials, int n_labels, int width, Real* __restrict__ out) {
  const long long at = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x, label = at / width;
  if (label >= n_labels) return;
  const long long first = count_below(labels, n_pixels, label), end = count_below(labels, n_pixels, label + 1);
  Real sum = 0;
  for (long long s = first / stretch; first < end && s * stretch < end; ++s) sum += partials[s * width + at];
  out[at] = sum;
}
