// What a kernel sees of CUDA when g++ compiles it. runtime.cpp runs the threads.
#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "runtime.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
// thread_local is legal both alone and after `extern`. It gathers all shared memory in this library's
// TLS segment, which the runtime poisons before each block.
#define __shared__ thread_local

extern "C" {
alignas(128) thread_local unsigned char emu_dynamic[emu::MOST_SHARED];  // every `extern __shared__`
void* emu_dynamic_address() { return emu_dynamic; }
}

#define HERE int line = __builtin_LINE()
inline void __syncthreads(HERE) { emu::sync_block(line); }
inline void __syncwarp(unsigned mask = ~0u, HERE) { emu::sync_warp(mask, line); }
inline unsigned __ballot_sync(unsigned mask, int vote, HERE) { return emu::ballot(mask, vote, line); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, HERE) {
  static_assert(sizeof(T) <= 8);
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = emu::shuffle(mask, bits, source & 31, line);
  memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int gap, HERE) {
  return __shfl_sync(mask, value, emu::lane() ^ gap, line);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned gap, HERE) {
  return __shfl_sync(mask, value, emu::lane() + gap < 32 ? emu::lane() + gap : emu::lane(), line);
}
#undef HERE

// Threads never interrupt each other, so a plain update is atomic. There is none for floating point:
// its order would change a result's bits.
#define ATOMIC_ADD(T)                                                             \
  __attribute__((no_sanitize("thread"), noinline)) inline T atomicAdd(T* at, T n) { \
    return (*at += n) - n;                                                        \
  }
ATOMIC_ADD(int) ATOMIC_ADD(unsigned) ATOMIC_ADD(unsigned long long)
#undef ATOMIC_ADD
#define ATOMIC_MIN(T)                                                             \
  __attribute__((no_sanitize("thread"), noinline)) inline T atomicMin(T* at, T n) { \
    const T old = *at;                                                            \
    *at = n < old ? n : old;                                                      \
    return old;                                                                   \
  }
ATOMIC_MIN(int) ATOMIC_MIN(long long)
#undef ATOMIC_MIN

// As in CUDA, the other argument wins over NaN.
template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }
inline int __popc(unsigned value) { return __builtin_popcount(value); }
inline int __ffs(int value) { return __builtin_ffs(value); }
inline double rsqrt(double value) { return 1 / sqrt(value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline float __int_as_float(int value) { return __builtin_bit_cast(float, value); }

namespace emu {

// Writes a NumPy type code, after a star for a pointer: "*f4" is float*.
template <class T> char* describe(char* text) {
  if constexpr (std::is_pointer_v<T>) {
    *text = '*';
    return describe<std::remove_cv_t<std::remove_pointer_t<T>>>(text + 1);
  } else {
    *text++ = std::is_same_v<T, bool> ? 'b' : std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
    *text++ = '0' + sizeof(T);
    *text++ = ' ';
    return text;
  }
}

template <class... Types> void signature(void (*)(Types...), char* text) {
  ((text = describe<Types>(text)), ...);
}

template <class... Types, size_t... I>
void call(void (*kernel)(Types...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Types*>(arguments[I])...);
}

template <class... Types> void call(void (*kernel)(Types...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Types...>{});
}

}  // namespace emu

#define EMU_EXPORT(...)                                                            \
  extern "C" void emu_body(void** arguments) { emu::call(&__VA_ARGS__, arguments); } \
  extern "C" void emu_signature(char* text) { emu::signature(&__VA_ARGS__, text); }
