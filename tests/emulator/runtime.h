// The calls from a kernel into runtime.cpp. `line` is the caller's, for error messages.
#include <stddef.h>

struct uint3 { unsigned x, y, z; };
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emu {
constexpr size_t MOST_SHARED = 48 * 1024;

int lane();
void sync_block(int line);
void sync_warp(unsigned mask, int line);
unsigned ballot(unsigned mask, bool vote, int line);
unsigned long long shuffle(unsigned mask, unsigned long long bits, int source, int line);
}  // namespace emu
