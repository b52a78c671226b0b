// out = table - baseline, over the n bands from `first` on of a (n_pixels, n_bands) table. Rows of NaN stay so.
#include "common.cuh"

__device__ __forceinline__ long long thread_index() {
  return static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
}

// A thread's share of its warp's (n, COUNT, WARP) scratch memory, so that the lanes read neighbouring words.
template <int COUNT, typename Value> struct Column {
  Value* __restrict__ first;
  __device__ __forceinline__ Column(Value* scratch, int n) : first(scratch + warp_index() * n * COUNT * WARP + lane_index()) {}
  __device__ __forceinline__ Value& operator()(long long band, int which = 0) const { return first[(band * COUNT + which) * WARP]; }
};

__device__ __forceinline__ float power_of_two(float x) { return exp2f(x); }
__device__ __forceinline__ double power_of_two(double x) { return exp2(x); }

// Calls use(i, load(i)) for i from 0 to n. The compiler would move no load above an earlier step's stores, so that
// each step would wait for memory: here eight wait together.
template <typename Load, typename Use> __device__ __forceinline__ void sweep(int n, Load load, Use use) {
  constexpr int BATCH = 8;
  for (int first = 0; first < n; first += BATCH) {
    decltype(load(0)) loaded[BATCH];
#pragma unroll
    for (int k = 0; k < BATCH; ++k) loaded[k] = load(min(first + k, n - 1));
#pragma unroll
    for (int k = 0; k < BATCH; ++k) {
      if (first + k < n) use(first + k, loaded[k]);
    }
  }
}

// arPLS. The solve is a recurrence along the bands, so a thread takes a pixel. A round is two sweeps: forward it
// renews the weights and factors the matrix as L D L', and backward it substitutes and sums the negative residuals.
// If the weights have hardly changed, the last round's residuals are still in place.
template <typename Real>
__global__ void __launch_bounds__(4 * WARP, sizeof(Real) == 4 ? 4 : 3)
    arpls(const Real* __restrict__ table, long long n_pixels, int n_bands, int first, int n, double lam,
          int max_rounds, double tol, Real* narrow_scratch, double* wide_scratch, Real* __restrict__ out) {
  enum { Y, WEIGHT, RESIDUAL };
  enum { NEAR, FAR, SIDE };
  struct Point { Real y, weight, residual; };
  struct Factors { double near, far, side; Real y; };
  const long long pixel = thread_index();
  if (pixel >= n_pixels) return;
  const Column<3, Real> narrow(narrow_scratch, n);
  const Column<3, double> wide(wide_scratch, n);
  const Real* row = table + pixel * n_bands + first;
  sweep(n, [&](int i) { return row[i] - row[0]; }, [&](int i, Real y) { narrow(i, Y) = narrow(i, RESIDUAL) = y, narrow(i, WEIGHT) = 1; });

  Real slope = 0, knee = 0;
  for (int round = 0; row[0] == row[0]; ++round) {
    // What the rows above take from this row's pivot, its neighbour and its right side; and from the next row's.
    double on = 0, beside = 0, side = 0, next_on = 0, next_side = 0;
    Real change = 0, norm = 0;
    sweep(n, [&](int i) { return Point{narrow(i, Y), narrow(i, WEIGHT), narrow(i, RESIDUAL)}; }, [&](int i, Point point) {
      const Real old = point.weight, power = min((point.residual - knee) * slope, Real(LARGEST_POWER));
      const Real weight = round ? 1 / (1 + power_of_two(power)) : old;
      narrow(i, WEIGHT) = weight;
      change += (weight - old) * (weight - old);
      norm += old * old;
      const int starts = i < n - 2, passes = i > 0 && i < n - 1, ends = i > 1;  // second differences, at this band
      const double inverse = 1 / (weight + lam * (starts + 4 * passes + ends) - on);
      const double neighbour = lam * (-2 * (starts + passes)) - beside;
      const double right = static_cast<double>(weight) * point.y - side;
      const double near = neighbour * inverse, far = lam * inverse;
      on = near * neighbour + next_on, side = near * right + next_side;
      beside = near * lam, next_on = far * lam, next_side = far * right;
      wide(i, NEAR) = near, wide(i, FAR) = far, wide(i, SIDE) = right * inverse;
    });
    if (round && change < tol * tol * norm) break;

    double last = 0, before_last = 0, sum = 0, squares = 0;
    int count = 0;
    auto from_the_end = [&](int k) {
      const int i = n - 1 - k;
      return Factors{wide(i, NEAR), wide(i, FAR), wide(i, SIDE), narrow(i, Y)};
    };
    sweep(n, from_the_end, [&](int k, Factors factors) {
      const double z = factors.side - factors.far * before_last - factors.near * last;
      before_last = last, last = z;
      const double residual = factors.y - z, negative = min(residual, 0.0);
      narrow(n - 1 - k, RESIDUAL) = static_cast<Real>(residual);
      count += residual < 0, sum += negative, squares += negative * negative;
    });
    const double mean = sum / count, spread = sqrt((squares - sum * mean) / (count - 1));
    if (round == max_rounds || !(count > 1 && spread > 0)) break;
    slope = static_cast<Real>(2 / 0.6931471805599453 / spread), knee = static_cast<Real>(2 * spread - mean);
  }
  sweep(n, [&](int i) { return narrow(i, RESIDUAL); }, [&](int i, Real residual) { out[pixel * n_bands + first + i] = residual; });
}

// SNIP. A warp takes a pixel, and clips it back and forth between two rows of scratch memory, of n + 2 * half each.
template <typename Real>
__global__ void snip(const Real* __restrict__ table, long long n_pixels, int n_bands, int first, int n, int half,
                     Real* scratch, Real* __restrict__ out) {
  const long long pixel = warp_index();
  if (pixel >= n_pixels) return;
  const int lane = lane_index(), length = n + 2 * half;
  const Real* y = table + pixel * n_bands + first;
  Real *row = scratch + pixel * 2 * length, *next = row + length;
  for (int i = lane; i < n; i += WARP) row[half + i] = y[i];
  // Both ends go on along the lines that fit their last `half` bands.
  const double middle = (half - 1) / 2.0, moment = max(half * (half * static_cast<double>(half) - 1), 1.0) / 12;
  for (int way = 1; way > -2; way -= 2) {
    const int end = way > 0 ? 0 : n - 1;
    double mean = 0, slope = 0;
    for (int k = lane; k < half; k += WARP) mean += y[end + way * k], slope += y[end + way * k] * (k - middle);
    mean = warp_sum(mean) / half, slope = warp_sum(slope) / moment;
    for (int k = lane + 1; k <= half; k += WARP) row[half + end - way * k] = static_cast<Real>(mean - slope * (k + middle));
  }
  __syncwarp();
  for (int step = 1; step <= half; ++step) {
    for (int i = lane; i < length; i += WARP) {
      const bool inside = i >= step && i < length - step;
      next[i] = inside ? min(row[i], (row[i - step] + row[i + step]) * Real(0.5)) : row[i];
    }
    __syncwarp();
    Real* const done = next;
    next = row, row = done;
  }
  for (int i = lane; i < n; i += WARP) out[pixel * n_bands + first + i] = y[i] - row[half + i];
}

// The lower convex hull, by Andrew's monotone chain. A thread takes a pixel. `positions` rise.
template <typename Real>
__global__ void rubberband(const Real* __restrict__ table, long long n_pixels, int n_bands, int first, int n,
                           const double* __restrict__ positions, int* scratch, Real* __restrict__ out) {
  const long long pixel = thread_index();
  if (pixel >= n_pixels) return;
  const Column<1, int> corners(scratch, n);
  const double* x = positions + first;
  const Real* y = table + pixel * n_bands + first;
  Real* result = out + pixel * n_bands + first;
  int count = 0;
  for (int i = 0; i < n; ++i) {
    for (; count > 1; --count) {
      const int a = corners(count - 2), b = corners(count - 1);
      const double base = y[a];
      if ((y[b] - base) * (x[i] - x[a]) < (y[i] - base) * (x[b] - x[a])) break;
    }
    corners(count++) = i;
  }
  result[0] = y[0] * 0;
  for (int k = 1; k < count; ++k) {
    const int a = corners(k - 1), b = corners(k);
    const double base = y[a], slope = (y[b] - base) / (x[b] - x[a]);
    for (int i = a + 1; i < b; ++i) result[i] = static_cast<Real>(y[i] - base - slope * (x[i] - x[a]));
    result[b] = y[b] * 0;
  }
}
