// Non-negative least squares for reduced points (n_points, n_dimensions), into out (n_points, n_unknowns).
// backends/host/least_squares.py explains the table, and backends/numpy/active_set.py the factor.
#include "common.cuh"

// Principal pivoting on the table of supports, one thread to a point. Marks what it cannot finish.
template <typename Real, int QUADS>
__global__ void pivot(const Real* __restrict__ points, long long n_points, int n_dimensions, int n_unknowns,
                      const Real* __restrict__ table, const double* __restrict__ rescale, int n_summed,
                      Real eps, Real* __restrict__ out) {
  constexpr int MOST = 4 * QUADS;  // unknowns, and so dimensions
  const long long row = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= n_points) return;
  Real point[MOST], solution[MOST], tolerance = 0;
#pragma unroll
  for (int axis = 0; axis < MOST; ++axis) {
    point[axis] = axis < n_dimensions ? points[row * n_dimensions + axis] : Real(0);
    tolerance = max(tolerance, eps * fabs(point[axis]));
  }

  unsigned zeros = 0, wrong = 0;
  for (int step = 0; step < TABLE_ROUNDS; ++step) {
    const Real* operators = table + zeros * (n_dimensions + 1) * PANEL;
#pragma unroll
    for (int j = 0; j < MOST; ++j) solution[j] = 0;
    add_multiple<QUADS>(solution, Real(1), operators);
#pragma unroll
    for (int axis = 0; axis < MOST; ++axis) {
      if (axis < n_dimensions) add_multiple<QUADS>(solution, point[axis], operators + (axis + 1) * PANEL);
    }
    wrong = 0;
#pragma unroll
    for (int j = 0; j < MOST; ++j) wrong |= unsigned(solution[j] < -tolerance) << j;
    if (!wrong) break;
    zeros ^= step < BLOCK_ROUNDS ? wrong : wrong & (0u - wrong);
  }

  Real total = 0;
#pragma unroll
  for (int j = 0; j < MOST; ++j) {
    if ((zeros >> j & 1) || solution[j] <= 0) solution[j] = 0;
    if (j < n_summed) total += solution[j];
  }
  const Real share = 1 / total;
#pragma unroll
  for (int j = 0; j < MOST; ++j) {
    if (j < n_unknowns) out[row * n_unknowns + j] = solution[j] * (j < n_summed ? share : Real(rescale[j]));
  }
  if (wrong) out[row * n_unknowns] = UNSOLVED;
}

// With FEW unknowns a lane has at most one, and this is no loop.
#define FOR_OWN_UNKNOWNS(j) \
  _Pragma("unroll 1") for (int j = lane_index(), more = true; more && j < n_unknowns; j += WARP, more = !FEW)

// Lawson and Hanson's method for one point. All lanes take the same branches, and lane j % 32 looks
// after unknown j. Each method ends with the warp's writes visible to all its lanes.
template <bool FEW> struct ActiveSet {
  static constexpr int HELD = -1;
  const double* __restrict__ gram;
  int gram_pitch, n_unknowns, n_free;
  double *target, *lift, *feasible, *state, *column, *steps, *factor;
  int *freed_at, *freed;

  // `work` has room for n_unknowns * (7 + rank) values.
  __device__ ActiveSet(const double* gram, int gram_pitch, int n, double* work)
      : gram(gram), gram_pitch(gram_pitch), n_unknowns(n), n_free(0), target(work), lift(work + n),
        feasible(work + 2 * n), state(work + 3 * n), column(work + 4 * n), steps(work + 5 * n),
        factor(work + 7 * n), freed_at(reinterpret_cast<int*>(work + 6 * n)), freed(freed_at + n) {}

  // Sets up a point's problem, and returns the size of its right-hand side.
  template <typename Real>
  __device__ double start(const Real* point, int n_dimensions, const double* columns, int n_summed) {
    double squared_norm = 0, nearness = -1e300;
    for (int axis = 0; axis < n_dimensions; ++axis) squared_norm += static_cast<double>(point[axis]) * point[axis];
    FOR_OWN_UNKNOWNS(j) {
      double product = 0;
      for (int axis = 0; axis < min(j + 1, n_dimensions); ++axis) product += columns[j * n_dimensions + axis] * point[axis];
      target[j] = product;
      if (j < n_summed) nearness = max(nearness, 2 * product - squared_norm - gram[j * gram_pitch + j]);
    }
    int unused = 0;
    if (n_summed) warp_argmax(nearness, unused);
    const double gamma_squared = squared_norm == 0 ? 1.0 : squared_norm + max(-nearness, 0.0);
    FOR_OWN_UNKNOWNS(j) {
      lift[j] = n_summed ? (j < n_summed ? (squared_norm + gamma_squared) / 2 : 0.0) - target[j] : 0.0;
      state[j] = target[j] = n_summed ? double(j < n_summed) : target[j];
      feasible[j] = 0;
      freed_at[j] = HELD;
    }
    n_free = 0;
    __syncwarp();
    return n_summed ? 1.0 : sqrt(squared_norm);
  }

  __device__ double lifted(int j, int k) const {
    return gram[k * gram_pitch + j] + lift[j] * target[k] + target[j] * lift[k];
  }

  // From entry j of a right-hand side: the value of a free unknown, or the gradient of a held one.
  __device__ double eliminated(int j, double entry, const double* weights, int stride) const {
    const int since = freed_at[j];
    double result = since == HELD ? entry : 0.0;
    for (int row = max(since, 0); row < n_free; ++row) result -= weights[row * stride] * factor[row * n_unknowns + j];
    return result;
  }

  // A held unknown whose gradient is positive and about the largest, or -1. Any positive one would do, so
  // the gradient's leading bits and the unknown's number share one word, which is cheap to shuffle.
  __device__ int steepest(double per_size) const {
    constexpr int NUMBER = MAX_UNKNOWNS - 1;
    int key = 0;
    FOR_OWN_UNKNOWNS(j) {
      const float gradient = static_cast<float>(state[j] * per_size);
      if (freed_at[j] == HELD && gradient > float(NEGLIGIBLE)) {
        key = max(key, (__float_as_int(gradient) & ~NUMBER) | (NUMBER - j));
      }
    }
    for (int gap = WARP / 2; gap > 0; gap /= 2) key = max(key, __shfl_xor_sync(ALL_LANES, key, gap));
    return key ? NUMBER - (key & NUMBER) : -1;
  }

  // Frees unknown k, unless it depends on the free ones.
  __device__ void release(int k) {
    FOR_OWN_UNKNOWNS(j) {
      column[j] = eliminated(j, lifted(j, k), factor + k, n_unknowns);
    }
    __syncwarp();
    const double pivot = column[k], gradient = state[k];
    const bool owner = lane_index() == k % WARP;
    __syncwarp();
    if (pivot > NEGLIGIBLE * lifted(k, k)) {
      const double scale = rsqrt(pivot), step = gradient * scale;
      FOR_OWN_UNKNOWNS(j) {
        const double entry = (j == k ? -1.0 : column[j]) * scale;
        factor[n_free * n_unknowns + j] = entry;
        state[j] = (j == k ? 0.0 : state[j]) - step * entry;
      }
      if (owner) {
        steps[n_free] = step;
        freed[n_free] = k;
        freed_at[k] = n_free;
      }
      ++n_free;
    } else if (owner) {
      state[k] = feasible[k] = 0;
    }
    __syncwarp();
  }

  // Holds the unknown of one row at 0: goes back to before that row, and frees the later ones.
  __device__ void hold(int row) {
    const int end = n_free;
    n_free = row;
    FOR_OWN_UNKNOWNS(j) {
      if (freed_at[j] == row) feasible[j] = 0;
      if (freed_at[j] >= row) freed_at[j] = HELD;
      state[j] = eliminated(j, target[j], steps, 1);
    }
    __syncwarp();
    for (int later = row + 1; later < end; ++later) release(freed[later]);
  }

  // Moves towards the least-squares values, holding each unknown that reaches 0 on the way.
  __device__ void restore_feasibility() {
    for (;;) {
      double minus_reach = -2;
      int blocking = -1;
      FOR_OWN_UNKNOWNS(j) {
        if (freed_at[j] == HELD || !(state[j] < 0)) continue;
        const double candidate = feasible[j] / (state[j] - feasible[j]);
        if (candidate > minus_reach) {
          minus_reach = candidate;
          blocking = freed_at[j];
        }
      }
      if (__ballot_sync(ALL_LANES, blocking >= 0)) warp_argmax(minus_reach, blocking);
      FOR_OWN_UNKNOWNS(j) {
        if (freed_at[j] == HELD) continue;
        feasible[j] = blocking < 0 ? state[j] : max(feasible[j] - minus_reach * (state[j] - feasible[j]), 0.0);
      }
      if (blocking < 0) return;
      hold(blocking);
    }
  }
};

// Solves the marked points. A warp scans `share` consecutive points, and solves one at a time. Its work
// space is in dynamic shared memory or, if that is too small, in `spill`.
template <typename Real, bool FEW>
__global__ void active_set(const Real* __restrict__ points, long long n_points, int n_dimensions, int n_unknowns,
                           const double* __restrict__ columns, const double* __restrict__ gram, int gram_pitch,
                           const double* __restrict__ rescale, int n_summed, int rank, int share,
                           double* spill, Real* out) {
  extern __shared__ double shared_work[];
  const int lane = lane_index(), work_size = n_unknowns * (7 + rank);
  double* work = !FEW && spill ? spill + warp_index() * work_size : shared_work + threadIdx.x / WARP * work_size;
  ActiveSet<FEW> solver(gram, gram_pitch, n_unknowns, work);
  const long long end = min(n_points, (warp_index() + 1) * share);

  for (long long first = warp_index() * share; first < end; first += WARP) {
    unsigned marked = __ballot_sync(ALL_LANES, first + lane < end && out[(first + lane) * n_unknowns] == UNSOLVED);
    for (; marked; marked &= marked - 1) {
      const long long row = first + __ffs(marked) - 1;
      const Real* point = points + row * n_dimensions;
      const double per_size = 1 / solver.start(point, n_dimensions, columns, n_summed);
      const bool missing = point[0] != point[0];
      for (int step = 0; !missing && step < STEPS_PER_UNKNOWN * n_unknowns && solver.n_free < rank; ++step) {
        const int k = solver.steepest(per_size);
        if (k < 0) break;
        solver.release(k);
        solver.restore_feasibility();
      }
      double total = 0;
      FOR_OWN_UNKNOWNS(j) total += j < n_summed ? solver.feasible[j] : 0.0;
      const double factor = missing ? not_a_number() : n_summed ? 1 / warp_sum(total) : 1.0;
      FOR_OWN_UNKNOWNS(j) {
        out[row * n_unknowns + j] = static_cast<Real>(solver.feasible[j] * rescale[j] * factor);
      }
      __syncwarp();
    }
  }
}
