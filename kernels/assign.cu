// Each pixel's nearest centre, and the clusters' sums. backends/host/centres.py explains the bounds.
// rows is (n_clusters, row_pitch), and columns is minus its transpose, (n_bands, pitch).
#include "staging.cuh"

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
#pragma unroll 4
  for (int b = lane_index(); b < tile.n_bands; b += WARP) {
    const RealOf<Stored> gap = tile.band(b).decode(tile.values[pixel * tile.n_bands + b]) * scale - centre[b];
    sum += gap * gap;
  }
  return warp_sum(sum);
}

constexpr int REMAINDER = 0, SQUARE = PANEL - 1;  // of a sketch, with the coordinates between them

// sketches (PANEL, n_pixels) = a bound on the norm of what the axes miss, the coordinates, and the squared norm before
// any scaling. axes is (n_bands, PANEL), with zeros in its first and last columns.
template <typename Stored>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    sketch(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ axes, RealOf<Stored> tolerance, bool normalise,
           RealOf<Stored>* __restrict__ sketches) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  __shared__ Square<Real> squares[WARPS];
  const long long first = warp_index() * WARP, pixel = first + lane_index();
  if (first >= n_pixels) return;
  Real point[PANEL] = {}, squared_norm = 0;
  each_band(tile, first, tile.count_from(first, WARP), n_bands, squares[threadIdx.x / WARP], [&](int, int band, Real x) {
    add_multiple<PANEL / 4>(point, x, axes + band * PANEL);
    squared_norm = fma(x, x, squared_norm);
  });
  if (pixel >= n_pixels) return;
  const Real scale = scale_of(squared_norm, true, normalise), whole = normalise ? Real(1) : squared_norm;
  Real seen = 0;
#pragma unroll
  for (int k = 0; k < PANEL; ++k) point[k] *= scale, seen += point[k] * point[k];
  point[REMAINDER] = sqrt(max(whole - seen, Real(0)) + tolerance * whole), point[SQUARE] = squared_norm;
#pragma unroll
  for (int k = 0; k < PANEL; ++k) sketches[k * n_pixels + pixel] = point[k];
}

template <typename Real> struct Centres {
  const Real *rows, *columns, *floors, *margins, *sketch_table;
  int count, row_pitch, pitch;
  Real tolerance;
  bool normalise;
};

// The three least lower bounds on a pixel's distances, and the centres of the first two.
template <typename Real> struct Choice {
  int label = 0, runner_up = 0;
  Real least = infinity(), second = infinity(), third = infinity();
  Real above, scale, squared_norm;  // `above` bounds the distance of `label` from above

  __device__ __forceinline__ void offer(int centre, Real lower) {
    runner_up = lower < least ? label : lower < second ? centre : runner_up;
    label = lower < least ? centre : label;
    third = min(third, max(lower, second));
    second = min(second, max(lower, least));
    least = min(least, lower);
  }

  __device__ __forceinline__ void finish(const Centres<Real>& centres, Real own_square, Real slack) {
    squared_norm = centres.normalise ? Real(1) : own_square;
    above = least + slack + centres.margins[label] + 2 * centres.tolerance * squared_norm;
  }

  __device__ __forceinline__ bool may_win(Real lower) const { return scale == scale && lower <= above; }
};

// A thread bounds its own pixel's distances by products in all bands, a panel of centres at a time.
template <typename Stored>
__device__ __forceinline__ Choice<RealOf<Stored>> by_bands(const Tile<Stored>& tile, long long first, int count, bool valid,
                                                           const Centres<RealOf<Stored>>& centres,
                                                           Square<RealOf<Stored>>& square) {
  using Real = RealOf<Stored>;
  Choice<Real> choice;
  Real squared_norm = 0;
  for (int column = 0; column < centres.pitch; column += PANEL) {
    Real products[PANEL] = {};
    squared_norm = 0;
    each_band(tile, first, count, tile.n_bands, square, [&](int, int band, Real x) {
      add_multiple<PANEL / 4>(products, x, centres.columns + band * centres.pitch + column);
      squared_norm = fma(x, x, squared_norm);
    });
    choice.scale = scale_of(squared_norm, valid, centres.normalise);
#pragma unroll
    for (int k = 0; k < PANEL; ++k) choice.offer(column + k, products[k] * choice.scale + centres.floors[column + k]);
  }
  choice.finish(centres, squared_norm, 0);
  return choice;
}

// The same from its sketch alone, whose entries lie `stride` apart. sketch_table is (n_clusters, PANEL).
template <typename Real>
__device__ __forceinline__ Choice<Real> by_sketch(const Real* entries, long long stride, bool valid, const Centres<Real>& centres) {
  Real point[PANEL];
#pragma unroll
  for (int k = 0; k < PANEL; ++k) point[k] = entries[k * stride];
  Choice<Real> choice;
#pragma unroll 2
  for (int centre = 0; centre < centres.count; ++centre) {
    Real lower = 0;
#pragma unroll
    for (int k = 0; k < SQUARE; ++k) lower += point[k] * load_quad(centres.sketch_table + centre * PANEL + k / 4 * 4).at[k % 4];
    choice.offer(centre, lower + centres.floors[centre]);
  }
  choice.scale = scale_of(point[SQUARE], valid, centres.normalise);
  choice.finish(centres, point[SQUARE], -2 * point[REMAINDER] * centres.sketch_table[choice.label * PANEL + REMAINDER]);
  return choice;
}

constexpr int MOST_OPEN = 2;  // pixels of a warp that are worth measuring against all centres one by one

// Each lane's nearest centre. Where the bounds leave the choice open, the warp measures that pixel's distances.
template <typename Stored>
__device__ __forceinline__ Choice<RealOf<Stored>> choose(const Tile<Stored>& tile, long long first, int count,
                                                         const Centres<RealOf<Stored>>& centres,
                                                         const RealOf<Stored>* sketches, Square<RealOf<Stored>>& square) {
  using Real = RealOf<Stored>;
  const int lane = lane_index();
  const bool valid = lane < count && tile.is_valid(first + lane);
  Choice<Real> choice;
  if (sketches) choice = by_sketch(sketches + first + min(lane, count - 1), tile.n_pixels, valid, centres);
  if (!sketches || __popc(__ballot_sync(ALL_LANES, choice.may_win(choice.third))) > MOST_OPEN) {
    choice = by_bands(tile, first, count, valid, centres, square);
  }
  const unsigned wide_open = __ballot_sync(ALL_LANES, choice.may_win(choice.third));
  for (unsigned open = __ballot_sync(ALL_LANES, choice.may_win(choice.second)); open; open &= open - 1) {
    const int owner = __ffs(open) - 1, one = __shfl_sync(ALL_LANES, choice.label, owner);
    const int other = __shfl_sync(ALL_LANES, choice.runner_up, owner);
    const Real scale = __shfl_sync(ALL_LANES, choice.scale, owner);
    const bool all = wide_open >> owner & 1;
    Real nearest = infinity();
    for (int i = 0; i < (all ? centres.count : 2); ++i) {
      const int k = all ? i : i ? max(one, other) : min(one, other);
      const Real distance = distance_by_warp(tile, first + owner, scale, centres.rows + k * centres.row_pitch);
      if (distance < nearest && lane == owner) choice.label = k;
      nearest = min(nearest, distance);
    }
  }
  if (choice.scale != choice.scale) choice.label = MISSING;
  return choice;
}

template <typename Real> struct Move { int row, from, to; Real scale, weight; };

// Moves pixels between the rows of sums (n_clusters, n_bands + 2), in which each thread of the block owns its columns.
template <typename Stored>
__device__ __forceinline__ void carry_out(const Tile<Stored>& tile, long long run, const Move<RealOf<Stored>>* moves,
                                          int n_moves, double* sums) {
  constexpr int BATCH = 8;  // values whose loads are under way together
  const int width = tile.n_bands + 2;
  for (int b = threadIdx.x; n_moves && b < width; b += WARPS * WARP) {
    const Band<Stored> band = tile.band(b);
    for (int done = 0; done < n_moves; done += BATCH) {
      Stored raw[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) raw[i] = tile.values[(run + moves[min(done + i, n_moves - 1)].row) * tile.n_bands + band.index];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (done + i >= n_moves) break;
        const auto move = moves[done + i];
        const double x = b < tile.n_bands ? band.decode(raw[i]) * move.scale : 1;
        const double amount = b == width - 1 ? double(move.weight > 0) : move.weight * x;
        const double left = move.from >= 0 ? sums[move.from * width + b] - amount : 0;
        sums[move.to * width + b] += amount;
        if (move.from >= 0) sums[move.from * width + b] = left;
      }
    }
  }
}

// Assigns the pixels, and moves those that change cluster between the sums, in one pass. A block takes every
// gridDim.x-th run of 128 pixels and owns its own sums, in which a thread owns its bands: no atomics.
// partials is (blocks, n_clusters, n_bands + 2), zeroed, or null; the last columns take weights and counts.
// tallies is (blocks * WARPS, 3). sketches, weights and distances may be null.
template <typename Stored>
__global__ void __launch_bounds__(WARPS * WARP, BLOCKS_OF<Stored>)
    assign(TILE_PARAMETERS, const RealOf<Stored>* __restrict__ rows, int n_clusters, int row_pitch,
           const RealOf<Stored>* __restrict__ columns, int pitch, const RealOf<Stored>* __restrict__ floors,
           const RealOf<Stored>* __restrict__ margins, RealOf<Stored> tolerance, bool normalise,
           const RealOf<Stored>* __restrict__ sketch_table, const RealOf<Stored>* __restrict__ sketches,
           const RealOf<Stored>* __restrict__ weights, int* __restrict__ labels,
           RealOf<Stored>* __restrict__ distances, double* __restrict__ partials, double* __restrict__ tallies) {
  using Real = RealOf<Stored>;
  const Tile<Stored> tile TILE;
  const Centres<Real> centres{rows, columns, floors, margins, sketch_table, n_clusters, row_pitch, pitch, tolerance, normalise};
  __shared__ Square<Real> squares[WARPS];
  __shared__ Move<Real> moves[WARPS * WARP];
  __shared__ int n_movers[WARPS];
  const int lane = lane_index(), warp = threadIdx.x / WARP;
  double n_moved = 0, new_squares = 0, inertia = 0;

  for (long long run = blockIdx.x * (WARPS * WARP); run < n_pixels; run += gridDim.x * (WARPS * WARP)) {
    const long long first = run + warp * WARP, pixel = first + lane;
    bool moved = false;
    Move<Real> move{};
    if (first < n_pixels) {
      const int count = tile.count_from(first, WARP), old = labels[min(pixel, n_pixels - 1)];
      const Choice<Real> choice = choose(tile, first, count, centres, sketches, squares[warp]);
      Real distance = 0;
      each_band(tile, first, count, distances ? n_bands : 0, squares[warp], [&](int, int band, Real x) {
        const Real gap = x * choice.scale + columns[band * pitch + max(choice.label, 0)];
        distance += gap * gap;
      });
      if (lane < count) {
        const Real weight = weights ? weights[pixel] : Real(1);
        moved = choice.label >= 0 && choice.label != old;
        if (choice.label != old) labels[pixel] = choice.label;
        if (distances) distances[pixel] = distance;
        if (distances && choice.label >= 0) inertia += static_cast<double>(weight) * distance;
        if (moved && old < 0) new_squares += static_cast<double>(weight) * choice.squared_norm;
        n_moved += moved;
        move = {static_cast<int>(threadIdx.x), old, choice.label, choice.scale, weight};
      }
    }
    if (!partials) continue;
    const unsigned movers = __ballot_sync(ALL_LANES, moved);
    if (lane == 0) n_movers[warp] = __popc(movers);
    __syncthreads();
    int place = __popc(movers & ((1u << lane) - 1)), n_moves = 0;
    for (int w = 0; w < WARPS; ++w) place += w < warp ? n_movers[w] : 0, n_moves += n_movers[w];
    if (moved) moves[place] = move;
    __syncthreads();
    carry_out(tile, run, moves, n_moves, partials + static_cast<long long>(blockIdx.x) * n_clusters * (n_bands + 2));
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
  if (normalise) each_band(tile, first, count, n_bands, square, [&](int, int, Real x) { squared_norm += x * x; });
  const Real scale = scale_of(squared_norm, lane < count && tile.is_valid(first + lane), normalise);
  for (int column = 0; column < pitch; column += PANEL) {
    Real sums[PANEL] = {};
    each_band(tile, first, count, n_bands, square, [&](int, int band, Real x) {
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
