// A tile of stored values and their decoding, as backends/protocol.py defines them.
#include "common.cuh"

// Real is the type to compute in. Wide holds every stored value exactly, to be shifted first.
template <typename Stored> struct Types { using Real = float; using Wide = float; };
template <> struct Types<double> { using Real = double; using Wide = double; };
struct LongInteger { using Real = float; using Wide = double; };
template <> struct Types<int> : LongInteger {};
template <> struct Types<unsigned int> : LongInteger {};
template <> struct Types<long long> : LongInteger {};
template <> struct Types<unsigned long long> : LongInteger {};
template <typename Stored> using RealOf = typename Types<Stored>::Real;
template <typename Stored> using WideOf = typename Types<Stored>::Wide;

// Whether a value and its decoding take one register each. Only then do kernels hold many at once.
template <typename Stored> constexpr bool IS_SLIM = sizeof(WideOf<Stored>) == 4;

// One band's decoding, in registers.
template <typename Stored> struct Band {
  using Real = RealOf<Stored>;
  using Wide = WideOf<Stored>;
  int index;
  Wide shift, nodata;
  Real gain, offset;

  __device__ __forceinline__ bool has_value(Stored value) const {
    return isfinite(Wide(value) != nodata ? Real(Wide(value) - shift) : Real(infinity()));
  }

  __device__ __forceinline__ Real decode_known(Stored value) const { return Real(Wide(value) - shift) * gain + offset; }

  __device__ __forceinline__ Real decode(Stored value) const {
    const Real decoded = decode_known(value);
    const Real otherwise = gain == 0 ? Real(0) : Real(not_a_number());  // the same for all of a band's values
    return (Wide(value) != nodata) & (gain != 0) ? decoded : otherwise;
  }
};

template <typename Stored> struct Tile {
  const Stored* __restrict__ values;  // (n_pixels, n_bands)
  const bool* __restrict__ valid;     // null if all are
  long long n_pixels;
  int n_bands;
  const WideOf<Stored>* __restrict__ shift;
  const RealOf<Stored>* __restrict__ gain;
  const RealOf<Stored>* __restrict__ offset;
  WideOf<Stored> nodata;

  // A band past the last reads the last one's values, and decodes them to 0.
  __device__ __forceinline__ Band<Stored> band(int index) const {
    const int at = min(index, n_bands - 1);
    return {at, shift[at], nodata, index < n_bands ? gain[at] : RealOf<Stored>(0), offset[at]};
  }

  // How many of `most` pixels from `first` on exist.
  __device__ __forceinline__ int count_from(long long first, int most) const {
    return static_cast<int>(min(n_pixels - first, static_cast<long long>(most)));
  }

  __device__ __forceinline__ bool is_valid(long long pixel) const { return !valid || valid[pixel]; }

  // One band of `count` pixels from `first` on, and then zeros. All the loads are under way together.
  template <int MOST> __device__ __forceinline__ void load(long long first, int count, int band, Stored (&raw)[MOST]) const {
    const char* start = reinterpret_cast<const char*>(values + first * n_bands + band);
    // An address is then one multiply-add. Were the stride known, the compiler would keep every offset in registers.
    int stride = n_bands;
    asm volatile("" : "+r"(stride));
    auto value = [&](int i) { return *reinterpret_cast<const Stored*>(start + static_cast<long long>(stride) * int(i * sizeof(Stored))); };
    if (count == MOST) {
#pragma unroll
      for (int i = 0; i < MOST; ++i) raw[i] = value(i);
    } else {
#pragma unroll
      for (int i = 0; i < MOST; ++i) raw[i] = i < count ? value(i) : 0;
    }
  }
};

// Every kernel that reads a tile starts its parameters with these, and calls them TILE together.
#define TILE_PARAMETERS                                                                         \
  const Stored *__restrict__ values, const bool *__restrict__ valid, long long n_pixels,        \
      int n_bands, const WideOf<Stored>*__restrict__ shift,                                     \
      const RealOf<Stored>*__restrict__ gain, const RealOf<Stored>*__restrict__ offset,         \
      WideOf<Stored> nodata
#define TILE {values, valid, n_pixels, n_bands, shift, gain, offset, nodata}
