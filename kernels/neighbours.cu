// The two searches of a tree, a warp for each query: for the k-th nearest point, and for the cheapest edge.
#include "walk.cuh"

// Up to 32 nearest distances, in order along the lanes.
template <typename Real> struct ShortList {
  int rank;
  Real ordered = infinity(), bound = infinity();

  __device__ __forceinline__ void offer(Real distance) {
    for (unsigned left = __ballot_sync(ALL_LANES, distance < bound); left; left &= left - 1) {
      const Real offered = __shfl_sync(ALL_LANES, distance, __ffs(left) - 1);
      const Real before = __shfl_sync(ALL_LANES, ordered, max(lane_index() - 1, 0));
      ordered = min(lane_index() ? max(before, offered) : offered, ordered);
    }
    bound = __shfl_sync(ALL_LANES, ordered, rank - 1);
  }

  __device__ __forceinline__ Real kth() const { return bound; }
};

// Every distance below the bound, in no order. When there are twice as many as needed, the bound drops.
template <typename Real> struct LongList {
  int rank;
  Real* values;  // room for 2 * rank + WARP
  int size = 0;
  Real bound = infinity();

  __device__ __forceinline__ void append(Real distance) {
    const unsigned kept = __ballot_sync(ALL_LANES, distance < bound);
    __syncwarp();
    if (distance < bound) values[size + __popc(kept & (1u << lane_index()) - 1)] = distance;
    size += __popc(kept);
    __syncwarp();
  }

  __device__ __forceinline__ void offer(Real distance) {
    append(distance);
    if (size < (bound == infinity() ? rank : 2 * rank)) return;
    bound = kth();
    const int old_size = size;
    size = 0;
    for (int i = lane_index(); i - lane_index() < old_size; i += WARP) append(i < old_size ? values[i] : bound);
  }

  // By bisection, in which both ends move to values that occur.
  __device__ __forceinline__ Real kth() const {
    if (size < rank) return bound;
    Real low = 0, high = bound;
    for (Real pivot = bound; low < high;) {
      int count = 0;
      Real below = 0, above = infinity();
      for (int i = lane_index(); i < size; i += WARP) {
        const Real value = values[i];
        count += value <= pivot;
        if (value <= pivot) below = max(below, value);
        else above = min(above, value);
      }
      count = warp_sum(count);
      if (count >= rank) high = -warp_min(-below);
      else low = warp_min(above);
      if (count == rank) break;
      const Real middle = low + (high - low) / 2;
      pivot = middle < high ? middle : low;
    }
    return high;
  }
};

// out (n_queries) = the squared distance from the rank-th nearest point.
// LONG is for ranks over 32, and lists is then (warps, 2 * rank + WARP).
template <typename Real, int LONG>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    core_distances(SEARCH_PARAMETERS, int rank, Real* lists, Real* __restrict__ out) {
  const Tree<Real> tree TREE;
  __shared__ Agenda<Real> agendas[WARPS];
  const long long first = warp_index() * per_warp;
  for (long long row = first; row < min(first + per_warp, n_queries); ++row) {
    auto search = [&](auto list) {
      walk(tree, queries + row * n_axes, list.bound, agendas[threadIdx.x / WARP],
           [](long long, Real distance) { return distance; }, [&](int, Real distance) { list.offer(distance); });
      return list.kth();
    };
    Real kth;
    if constexpr (LONG) kth = search(LongList<Real>{rank, lists + warp_index() * (2LL * rank + WARP)});
    else kth = search(ShortList<Real>{rank});
    if (lane_index() == 0) out[row] = kth;
  }
}

// Numbers from 0 up are in the order of their bits.
__device__ __forceinline__ void lower_to(float* bound, float cost) {
  atomicMin(reinterpret_cast<int*>(bound), __float_as_int(cost));
}
__device__ __forceinline__ void lower_to(double* bound, double cost) {
  atomicMin(reinterpret_cast<long long*>(bound), __double_as_longlong(cost));
}

// Backend.cheapest_edges. Warps share bounds as they go: that changes what is skipped, but no group's least cost.
template <typename Real>
__global__ void __launch_bounds__(WARPS * WARP, 1)
    cheapest_edges(SEARCH_PARAMETERS, const Real* __restrict__ floors, const int* __restrict__ shared_groups,
                   const int* __restrict__ groups, Real* __restrict__ costs, int* __restrict__ partners,
                   Real* bounds) {
  const Tree<Real> tree TREE;
  __shared__ Agenda<Real> agendas[WARPS];
  const int lane = lane_index();
  const long long first = warp_index() * per_warp;
  for (long long row = first; row < min(first + per_warp, n_queries); ++row) {
    const int group = groups[row];
    Real floor = 0, bound = 0;
    if (lane == 0 && partners[row] < 0) {
      floor = costs[row];
      bound = *static_cast<volatile Real*>(bounds + group);
    }
    floor = __shfl_sync(ALL_LANES, floor, 0);
    bound = __shfl_sync(ALL_LANES, bound, 0);
    if (!(floor < bound)) continue;
    int partner = -1;
    auto cost_of = [&](long long node, Real distance) {
      const long long entry = node * WARP + lane;
      return shared_groups[entry] == group ? Real(infinity()) : max(distance, floors[entry]);
    };
    walk(tree, queries + row * n_axes, bound, agendas[threadIdx.x / WARP], cost_of, [&](int leaf, Real cost) {
      if (!__ballot_sync(ALL_LANES, cost < bound)) return;
      const Real least = warp_min(cost);
      partner = leaf * WARP + __ffs(__ballot_sync(ALL_LANES, cost == least)) - 1;
      bound = least > floor ? least : Real(0);  // the query's own floor ends the search
    });
    if (lane != 0) continue;
    costs[row] = max(floor, bound);
    partners[row] = partner;
    if (partner >= 0) lower_to(bounds + group, max(floor, bound));
  }
}
