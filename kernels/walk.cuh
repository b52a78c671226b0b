// A warp walks a tree (Tree in backends/protocol.py) for one query, with a lane on each entry of a node, so all
// loads are coalesced and all branches uniform. A box's gap is summed in the same order as a point's distance, and
// rounding is monotonic, so the gap never exceeds the distance: pruning is exact.
#include "common.cuh"

constexpr int WARPS = 4;        // in a block
constexpr int MOST_LEVELS = 7;  // 32 ** 7 is over 2 ** 31

template <typename Real> struct Tree {
  const Real* __restrict__ leaves;
  const Real* __restrict__ low;
  const Real* __restrict__ high;
  const long long* __restrict__ starts;
  int n_levels, n_axes;

  __device__ __forceinline__ Real distance(const Real* query, long long leaf) const {
    const Real* point = leaves + leaf * n_axes * WARP + lane_index();
    Real sum = 0;
#pragma unroll 4
    for (int axis = 0; axis < n_axes; ++axis) {
      const Real gap = query[axis] - point[axis * WARP];
      sum = fma(gap, gap, sum);
    }
    return sum;
  }

  __device__ __forceinline__ Real gap(const Real* query, long long node) const {
    const long long box = (node - starts[1]) * n_axes * WARP + lane_index();
    Real sum = 0;
#pragma unroll 4
    for (int axis = 0; axis < n_axes; ++axis) {
      const Real gap = query[axis] - min(max(query[axis], low[box + axis * WARP]), high[box + axis * WARP]);
      sum = fma(gap, gap, sum);
    }
    return sum;
  }
};

// Kernels start their parameters with these. A warp takes per_warp queries in a row, which meet the same nodes.
#define SEARCH_PARAMETERS                                                                             \
  const Real *__restrict__ leaves, const Real *__restrict__ low, const Real *__restrict__ high,       \
      const long long *__restrict__ starts, int n_levels, int n_axes, const Real *__restrict__ queries, \
      long long n_queries, int per_warp
#define TREE {leaves, low, high, starts, n_levels, n_axes}

// For each level, the gaps of the entries that are still to be visited. A lane touches only its own column.
template <typename Real> using Agenda = Real[MOST_LEVELS][WARP];

// Calls visit(leaf, cost of the lane's point), nearest leaves first, for each leaf that may hold a cost below
// bound, which visit may lower. cost_of(node, squared distance) gives the least cost under the lane's entry.
template <typename Real, typename Cost, typename Visitor>
__device__ __forceinline__ void walk(const Tree<Real>& tree, const Real* query, const Real& bound,
                                     Agenda<Real>& agenda, Cost cost_of, Visitor visit) {
  const int lane = lane_index();
  int level = tree.n_levels - 1, index = 0;
  for (bool entering = true; level < tree.n_levels;) {
    if (entering) {
      const long long node = tree.starts[level] + index;
      const Real gap = tree.gap(query, node);
      agenda[level][lane] = cost_of(node, gap) < bound ? gap : Real(infinity());
    }
    // The order need not be exact, so the lane takes the place of the gap's last bits.
    const Real gap = agenda[level][lane];
    const unsigned ticket = __float_as_int(static_cast<float>(gap)) & -WARP | lane;
    const unsigned next = warp_min(gap < bound ? ticket : ALL_LANES);
    const int entry = next % WARP, child = index * WARP + entry;
    entering = next != ALL_LANES && level > 1;
    if (next == ALL_LANES) {
      ++level;
      index /= WARP;
      continue;
    }
    if (lane == entry) agenda[level][lane] = infinity();
    if (entering) {
      --level;
      index = child;
    } else {
      visit(child, cost_of(child, tree.distance(query, child)));
    }
  }
}
