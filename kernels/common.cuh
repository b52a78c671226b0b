// Small tools for all kernels. CHUNK, PANEL and the solvers' settings arrive as -D options.

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

// Four neighbouring values, moved by one instruction (two, for double).
template <typename Real> struct __align__(16) Quad { Real at[4]; };

template <typename Real> __device__ __forceinline__ Quad<Real> load_quad(const Real* first) {
  return *reinterpret_cast<const Quad<Real>*>(first);
}

// sums[0 .. 4 * QUADS) += factor * row[0 .. 4 * QUADS)
template <int QUADS, typename Real>
__device__ __forceinline__ void add_multiple(Real* sums, Real factor, const Real* row) {
#pragma unroll
  for (int q = 0; q < QUADS; ++q) {
    const Quad<Real> quad = load_quad(row + 4 * q);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[4 * q + i] += factor * quad.at[i];
  }
}

__device__ __forceinline__ float not_a_number() { return __int_as_float(0x7fc00000); }

__device__ __forceinline__ float infinity() { return __int_as_float(0x7f800000); }

__device__ __forceinline__ int lane_index() { return threadIdx.x % WARP; }

// The warp's number in the grid's x direction.
__device__ __forceinline__ long long warp_index() {
  return (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) / WARP;
}

// Every lane gets the same bits, since each step adds the same two values on both sides.
template <typename Real> __device__ __forceinline__ Real warp_sum(Real value) {
  for (int gap = WARP / 2; gap > 0; gap /= 2) value += __shfl_xor_sync(ALL_LANES, value, gap);
  return value;
}

template <typename Value> __device__ __forceinline__ Value warp_min(Value value) {
  for (int gap = WARP / 2; gap > 0; gap /= 2) value = min(value, __shfl_xor_sync(ALL_LANES, value, gap));
  return value;
}

// Gives every lane the largest score, and the lowest index that has it.
template <typename Real> __device__ __forceinline__ void warp_argmax(Real& score, int& index) {
  for (int gap = WARP / 2; gap > 0; gap /= 2) {
    const Real other_score = __shfl_xor_sync(ALL_LANES, score, gap);
    const int other_index = __shfl_xor_sync(ALL_LANES, index, gap);
    if (other_score > score || (other_score == score && other_index < index)) {
      score = other_score;
      index = other_index;
    }
  }
}
