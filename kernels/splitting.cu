// One level of a k-d tree: keys that sort each cell of 2 ** shift points along its widest axis.
// points is (n_points, n_axes), and order lists its rows cell by cell.
#include "common.cuh"

// axes (cells) = the axis along which a sample of the cell varies most. A warp for each cell, a lane for each axis.
template <typename Real>
__global__ void widest_axes(const Real* __restrict__ points, long long n_points, int n_axes,
                            const int* __restrict__ order, int shift, int* __restrict__ axes) {
  const long long first = warp_index() << shift;
  if (first >= n_points) return;
  const long long size = min(n_points - first, 1LL << shift), step = max(size / SPLIT_SAMPLE, 1LL);
  Real most = -1;
  int widest = 0;
  for (int axis = lane_index(); axis < n_axes; axis += WARP) {
    const Real origin = points[static_cast<long long>(order[first]) * n_axes + axis];
    Real sum = 0, squares = 0, count = 0;
    for (long long i = 0; i < size; i += step) {
      const Real offset = points[static_cast<long long>(order[first + i]) * n_axes + axis] - origin;
      sum += offset;
      squares += offset * offset;
      count += 1;
    }
    const Real spread = squares - sum / count * sum;
    if (spread > most) {
      most = spread;
      widest = axis;
    }
  }
  warp_argmax(most, widest);
  if (lane_index() == 0) axes[warp_index()] = widest;
}

// keys (n_points) = the cell, then the coordinate's offset from the cell's first point, as bits that sort as it does.
template <typename Real>
__global__ void split_keys(const Real* __restrict__ points, long long n_points, int n_axes,
                           const int* __restrict__ order, int shift, const int* __restrict__ axes,
                           long long* __restrict__ keys) {
  const long long place = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x, cell = place >> shift;
  if (place >= n_points) return;
  const Real* column = points + axes[cell];
  const Real offset = column[static_cast<long long>(order[place]) * n_axes] -
                      column[static_cast<long long>(order[cell << shift]) * n_axes];
  const unsigned bits = __float_as_int(static_cast<float>(offset));
  keys[place] = cell << 32 | (bits >> 31 ? ~bits : bits | 1u << 31);
}
