// Searches among reduced points (n_points, n_dimensions). A warp takes CHUNK consecutive points, one
// to a lane at a time, and writes its own partial result.
#include "common.cuh"

// For each of a panel of forms (blockIdx.y), the largest |[p, 1] @ form| / |[p, 1] @ divisor| and the
// first point that has it. forms is (n_dimensions + 1, pitch); maxima and rows are (warps, pitch).
template <typename Real>
__global__ void extremes(const Real* __restrict__ points, long long n_points, int n_dimensions,
                         const Real* __restrict__ forms, int pitch, const Real* __restrict__ divisor,
                         Real* __restrict__ maxima, long long* __restrict__ rows) {
  const long long first = warp_index() * CHUNK;
  if (first >= n_points) return;
  const int count = static_cast<int>(min(n_points - first, static_cast<long long>(CHUNK)));
  const Real* panel = forms + blockIdx.y * PANEL;
  Real best[PANEL];
  int best_at[PANEL] = {};
#pragma unroll
  for (int k = 0; k < PANEL; ++k) best[k] = -1;

  for (int i = lane_index(); i < count; i += WARP) {
    const Real* point = points + (first + i) * n_dimensions;
    Real heights[PANEL] = {}, weight = divisor[n_dimensions];
    add_multiple<PANEL / 4>(heights, Real(1), panel + n_dimensions * pitch);
    for (int axis = 0; axis < n_dimensions; ++axis) {
      add_multiple<PANEL / 4>(heights, point[axis], panel + axis * pitch);
      weight += point[axis] * divisor[axis];
    }
    const Real scale = weight == 0 ? Real(not_a_number()) : 1 / weight;
#pragma unroll
    for (int k = 0; k < PANEL; ++k) {
      const Real score = fabs(heights[k] * scale);
      if (score > best[k]) {
        best[k] = score;
        best_at[k] = i;
      }
    }
  }

  const long long at = warp_index() * pitch + blockIdx.y * PANEL;
#pragma unroll
  for (int k = 0; k < PANEL; ++k) {
    warp_argmax(best[k], best_at[k]);
    if (lane_index() == k) {
      maxima[at + k] = best[k];
      rows[at + k] = first + best_at[k];
    }
  }
}

// Merges the warps' results of `extremes`: one warp for each form.
template <typename Real>
__global__ void best_of_warps(const Real* __restrict__ maxima, const long long* __restrict__ rows, int n_warps,
                              int pitch, Real* __restrict__ maximum, long long* __restrict__ row) {
  const long long form = warp_index();
  Real best = -1;
  int winner = 0;
  for (int warp = lane_index(); warp < n_warps; warp += WARP) {
    const Real score = maxima[static_cast<long long>(warp) * pitch + form];
    if (score > best) {
      best = score;
      winner = warp;
    }
  }
  warp_argmax(best, winner);
  if (lane_index() != 0) return;
  maximum[form] = best;
  row[form] = rows[static_cast<long long>(winner) * pitch + form];
}

// One thread for each point. CuPy's sum along short rows would give each a whole block.
template <typename Real>
__global__ void squared_norms(const Real* __restrict__ points, long long n_points, int n_dimensions,
                              Real* __restrict__ out) {
  const long long row = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= n_points) return;
  const Real* point = points + row * n_dimensions;
  Real sum = 0;
  for (int axis = 0; axis < n_dimensions; ++axis) sum = fma(point[axis], point[axis], sum);
  out[row] = sum;
}

// For each centre, sums [p - centre, 1] over the points within its radius.
// centres is (n_centres, n_dimensions); partials is (warps, n_centres, n_dimensions + 1), zeroed.
template <typename Real>
__global__ void ball_sums(const Real* __restrict__ points, long long n_points, int n_dimensions,
                          const Real* __restrict__ centres, int n_centres, const Real* __restrict__ radii,
                          double* __restrict__ partials) {
  const long long end = min(n_points, (warp_index() + 1) * CHUNK);
  const int lane = lane_index();
  for (long long first = warp_index() * CHUNK; first < end; first += WARP) {
    const Real* point = points + min(first + lane, end - 1) * n_dimensions;
    for (int k = 0; k < n_centres; ++k) {
      const Real* centre = centres + k * n_dimensions;
      Real squares = 0;
      for (int axis = 0; axis < n_dimensions; ++axis) {
        squares += (point[axis] - centre[axis]) * (point[axis] - centre[axis]);
      }
      const bool inside = first + lane < end && squares <= radii[k] * radii[k];
      const unsigned members = __ballot_sync(ALL_LANES, inside);
      if (!members) continue;
      double* sums = partials + (warp_index() * n_centres + k) * (n_dimensions + 1);
      for (int axis = 0; axis < n_dimensions; ++axis) {
        const double sum = warp_sum<double>(inside ? point[axis] - centre[axis] : Real(0));
        if (lane == axis % WARP) sums[axis] += sum;
      }
      if (lane == n_dimensions % WARP) sums[n_dimensions] += __popc(members);
    }
  }
}
