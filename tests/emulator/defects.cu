// One sound kernel, and the faults that the emulator must catch in it. out[block] = sum of its values.
enum Fault {
  NONE, NO_BARRIER, NO_WARP_BARRIER, NO_ATOMIC, UNWRITTEN_SHARED, SHARED_INDEX, READ_PAST_END,
  WRITE_PAST_END, EARLY_RETURN, DIVERGENT_WARP, EXITED_LANE, MISALIGNED, DYNAMIC_OVERRUN
};

template <int FAULT> __global__ void block_sums(const float* values, int n, float* out, int* n_blocks) {
  __shared__ float staged[64];
  extern __shared__ float halves[];
  const int t = threadIdx.x, i = blockIdx.x * 64 + t;
  if (FAULT == EARLY_RETURN && i >= n) return;
  if (FAULT == MISALIGNED) out[0] = *reinterpret_cast<const double*>(values + 1);
  if (FAULT != UNWRITTEN_SHARED || i < n) {
    staged[t + (FAULT == SHARED_INDEX)] = i < n || FAULT == READ_PAST_END ? values[i] : 0;
  }
  if (FAULT != NO_WARP_BARRIER) __syncwarp();
  float sum = staged[t ^ 1];
  if (FAULT == EXITED_LANE && t % 32 == 31) return;
  if (FAULT == DIVERGENT_WARP && t == 3) __syncthreads();
  for (int gap = 16; gap > 0; gap /= 2) sum += __shfl_down_sync(~0u, sum, gap);
  if (t % 32 == 0) halves[t / 32] = sum;
  if (FAULT == DYNAMIC_OVERRUN && t == 0) halves[2] = 0;
  if (FAULT != NO_BARRIER) __syncthreads();
  if (t != 0) return;
  out[blockIdx.x + (FAULT == WRITE_PAST_END)] = halves[0] + halves[1];
  if (FAULT == NO_ATOMIC) ++*n_blocks;
  else atomicAdd(n_blocks, 1);
}

__global__ void halve(float* value) { *value *= 0.5f; }
