// Each pixel's nearest centre, and the clusters' sums. backends/host/centres.py explains the bounds.
// rows is (n_clusters, row_pitch), and columns is minus its transpose, (n_bands, pitch).
#include "staging.cuh"

// Calls visit(band, value) for each band of the lane's own pixel.
template <typename Stored, typename Visitor>
__device__ __forceinline__ void each_band(const Tile<Stored>& tile, long long first, int count,
                                          Square<RealOf<Stored>>& square, Visitor visit) {
  for (int first_band = 0; first_band < tile.n_bands; first_band += WARP) {
    stage(tile, first, count, first_band, square);
    const int depth = min(WARP, tile.n_bands - first_band);
#pragma unroll 4
    for (int b = 0; b < depth; ++b) visit(first_band + b, square[lane_index()][b]);
  }
}

// What a decoded pixel is multiplied by; NaN if it is missing, or has no direction to normalise.
template <typename Real> __device__ __forceinline__ Real scale_of(Real squared_norm, bool valid, bool normalise) {
  if (!valid || !isfinite(squared_norm) || (normalise && squared_norm == 0)) return not_a_number();
  return normalise ? 1 / sqrt(squared_norm) : Real(1);
}

// The whole warp measures one pixel's squared distance from one centre.
template <typename Stored>
__device__ __forceinline__ RealOf<Stored> distance_by_warp(const Tile<Stored>& tile, long long pixel,
                                                           RealOf<Stored> scale, const RealOf<Stored>* centre) {
  RealOf<Stored> sum = 0;
  for (int b = lane_index(); b < tile.n_bands; b += WARP) {
    const RealOf<Stored> gap = tile.band(b).decode(tile.values[pixel * tile.n_bands + b]) * scale - centre[b];
    sum += gap * gap;
  }
  return warp_sum(sum);
}

template <typename Real> struct Centres {
  const Real *rows, *columns, *floors, *margins;
  int count, row_pitch, pitch;
  Real tolerance;
  bool normalise;
};

template <typename Real> struct Choice { int label; Real scale, squared_norm; };

// A thread bounds its own pixel's distances, a panel of centres at a time, and keeps the two least. Where
// rounding leaves the choice open, the warp measures that pixel's distances directly.
template <typename Stored>
__device__ __forceinline__ Choice<RealOf<Stored>> choose(const Tile<Stored>& tile, long long first, int count,
                                                         const Centres<RealOf<Stored>>& centres,
                                                         Square<RealOf<Stored>>& square) {
  using Real = RealOf<Stored>;
  const int lane = lane_index();
  const bool valid = lane < count && tile.is_valid(first + lane);
  Choice<Real> choice{0, 1, 0};
  Real least = infinity(), second = infinity();
  for (int column = 0; column < centres.pitch; column += PANEL) {
    Real products[PANEL] = {}, squared_norm = 0;
    each_band(tile, first, count, square, [&](int band, Real x) {
      add_multiple<PANEL / 4>(products, x, centres.columns + band * centres.pitch + column);
      squared_norm += x * x;
    });
    choice.scale = scale_of(squared_norm, valid, centres.normalise);
    choice.squared_norm = centres.normalise ? Real(1) : squared_norm;
#pragma unroll
    for (int k = 0; k < PANEL; ++k) {
      const Real lower = products[k] * choice.scale + centres.floors[column + k];
      if (lower < least) choice.label = column + k;
      second = min(second, max(lower, least));
      least = min(least, lower);
    }
  }
  const bool present = choice.scale == choice.scale;
  const Real above = least + centres.margins[choice.label] + 2 * centres.tolerance * choice.squared_norm;
  for (unsigned open = __ballot_sync(ALL_LANES, present && second <= above); open; open &= open - 1) {
    const int owner = __ffs(open) - 1;
    const Real scale = __shfl_sync(ALL_LANES, choice.scale, owner);
    Real nearest = infinity();
    for (int k = 0; k < centres.count; ++k) {
      const Real distance = distance_by_warp(tile, first + owner, scale, centres.rows + k * centres.row_pitch);
      if (distance < nearest && lane == owner) choice.label = k;
      nearest = min(nearest, distance);
    }
  }
  if (!present) choice.label = MISSING;
  return choice;
}

template <typename Real> struct Move { int from, to; Real scale, weight; };

// Assigns the pixels, and moves those that change cluster between the sums, in one pass. A block takes every
// gridDim.x-th run of 128 pixels and owns its own sums, in which a thread owns its bands: no atomics.
// partials is (blocks, n_clusters, n_bands + 2), zeroed, or null; the last columns take weights and counts.
// tallies is (blocks * WARPS, 3). weights and distances may be null.
template <typename Stored>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    assign(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ rows, int n_clusters, int row_pitch,
           const RealOf<Stored>* __restrict__ columns, int pitch, const RealOf<Stored>* __restrict__ floors,
           const RealOf<Stored>* __restrict__ margins, RealOf<Stored> tolerance, bool normalise,
           const RealOf<Stored>* __restrict__ weights, int* __restrict__ labels,
           RealOf<Stored>* __restrict__ distances, double* __restrict__ partials, double* __restrict__ tallies) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  const Centres<Real> centres{rows, columns, floors, margins, n_clusters, row_pitch, pitch, tolerance, normalise};
  __shared__ Square<Real> squares[WARPS];
  __shared__ Move<Real> moves[WARPS * WARP];
  __shared__ unsigned movers[WARPS];
  const int lane = lane_index(), warp = threadIdx.x / WARP, width = n_bands + 2;
  double n_moved = 0, new_squares = 0, inertia = 0;

  for (long long run = blockIdx.x * (WARPS * WARP); run < n_pixels; run += gridDim.x * (WARPS * WARP)) {
    const long long first = run + warp * WARP, pixel = first + lane;
    bool moved = false;
    if (first < n_pixels) {
      const int count = tile.count_from(first, WARP);
      const Choice<Real> choice = choose(tile, first, count, centres, squares[warp]);
      Real distance = not_a_number();
      for (int owner = 0; distances && owner < count; ++owner) {
        const int label = __shfl_sync(ALL_LANES, choice.label, owner);
        const Real scale = __shfl_sync(ALL_LANES, choice.scale, owner);
        const Real measured = distance_by_warp(tile, first + owner, scale, rows + max(label, 0) * row_pitch);
        if (lane == owner) distance = measured;
      }
      if (lane < count) {
        const int old = labels[pixel];
        const Real weight = weights ? weights[pixel] : Real(1);
        moved = choice.label >= 0 && choice.label != old;
        if (choice.label != old) labels[pixel] = choice.label;
        if (distances) distances[pixel] = distance;
        if (distances && choice.label >= 0) inertia += static_cast<double>(weight) * distance;
        if (moved && old < 0) new_squares += static_cast<double>(weight) * choice.squared_norm;
        n_moved += moved;
        moves[threadIdx.x] = {old, choice.label, choice.scale, weight};
      }
    }
    if (!partials) continue;
    const unsigned mask = __ballot_sync(ALL_LANES, moved);
    if (lane == 0) movers[warp] = mask;
    __syncthreads();
    for (int b = threadIdx.x; b < width; b += WARPS * WARP) {
      const Band<Stored> band = tile.band(b);
      double* sums = partials + static_cast<long long>(blockIdx.x) * n_clusters * width + b;
      for (int w = 0; w < WARPS; ++w) {
        for (unsigned left = movers[w]; left; left &= left - 1) {
          const int i = w * WARP + __ffs(left) - 1;
          const Move<Real> move = moves[i];
          const Real x = b < n_bands ? band.decode(values[(run + i) * n_bands + b]) * move.scale : Real(1);
          const double amount = b == n_bands + 1 ? double(move.weight > 0) : static_cast<double>(move.weight) * x;
          sums[move.to * width] += amount;
          if (move.from >= 0) sums[move.from * width] -= amount;
        }
      }
    }
    __syncthreads();
  }
  const double totals[3] = {warp_sum(n_moved), warp_sum(new_squares), warp_sum(inertia)};
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    if (lane == i) tallies[warp_index() * 3 + i] = totals[i];
  }
}

// out (n_pixels, n_clusters) = squared distances by direct differences, and NaN for missing pixels.
template <typename Stored>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    distances(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ columns, int pitch, int n_clusters,
              bool normalise, RealOf<Stored>* __restrict__ out) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  __shared__ Square<Real> squares[WARPS];
  const long long first = warp_index() * WARP;
  if (first >= n_pixels) return;
  const int lane = lane_index(), count = tile.count_from(first, WARP);
  Square<Real>& square = squares[threadIdx.x / WARP];

  Real squared_norm = 0;
  if (normalise) each_band(tile, first, count, square, [&](int, Real x) { squared_norm += x * x; });
  const Real scale = scale_of(squared_norm, lane < count && tile.is_valid(first + lane), normalise);
  for (int column = 0; column < pitch; column += PANEL) {
    Real sums[PANEL] = {};
    each_band(tile, first, count, square, [&](int band, Real x) {
      Real gaps[PANEL];
#pragma unroll
      for (int k = 0; k < PANEL; ++k) gaps[k] = x * scale;
      add_multiple<PANEL / 4>(gaps, Real(1), columns + band * pitch + column);
#pragma unroll
      for (int k = 0; k < PANEL; ++k) sums[k] += gaps[k] * gaps[k];
    });
    write_rows<PANEL>(sums, true, square, first, count, column, n_clusters, out);
  }
}
