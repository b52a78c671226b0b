// Runs a grid on the CPU: one fiber for each CUDA thread, one block at a time. For Linux, and for one
// launch at a time in a process.
#include "runtime.h"

#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cfenv>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>
#include <unordered_map>
#include <vector>

uint3 threadIdx, blockIdx, blockDim, gridDim;

// ---- Fibers

#ifdef __x86_64__  // swapcontext makes a system call for each switch
using Context = void**;
extern "C" void switch_context(Context* from, Context* to);
asm(R"(
  .text
  .hidden switch_context
  .globl switch_context
switch_context:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov (%rsi), %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
)");
static void make_context(Context* context, char* stack, size_t size, void (*entry)()) {
  *context = reinterpret_cast<void**>(stack + size) - 8;
  (*context)[6] = reinterpret_cast<void*>(entry);  // above the six saved registers
}
static void flush_denormals() { __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040); }
#else
using Context = ucontext_t;
static void switch_context(Context* from, Context* to) { swapcontext(from, to); }
static void make_context(Context* context, char* stack, size_t size, void (*entry)()) {
  getcontext(context);
  context->uc_stack = {stack, 0, size};
  makecontext(context, entry, 0);
}
static void flush_denormals() { __builtin_aarch64_set_fpcr(__builtin_aarch64_get_fpcr() | 1 << 24); }
#endif

// What kernel.py passes for a launch.
struct Launch {
  void (*body)(void**);
  void** arguments;
  unsigned char* dynamic_shared;
  size_t dynamic_bytes;
  uint3 grid, block;
  int order;  // 0 ascending, 1 descending; any other seeds a shuffle of blocks, warps and lanes
  int poison;
  int only_last_block;
};

namespace {

constexpr int WARP = 32, MOST_THREADS = 1024;
constexpr size_t STACK = 128 * 1024;

enum State { READY, AT_WARP, AT_BLOCK, DONE };

struct Fiber {
  Context context;
  uint3 index;
  State state;
  int line;                         // where it waits
  unsigned mask, peers;             // the lanes that it waits for, and those that came
  unsigned warp_epoch;              // how many __syncwarp it has passed
  unsigned long long sent, shown;   // its value for a shuffle, before and after the lanes meet
};

struct Span {
  unsigned char* start;
  size_t size;
  bool holds(const void* at) const { return size_t(static_cast<const unsigned char*>(at) - start) < size; }
};

Launch launch;
Fiber fibers[MOST_THREADS], *current;
Context scheduler;
Span stacks, shared;
unsigned block_serial, block_epoch;  // count the blocks, and the stretches between __syncthreads
bool in_kernel;
sigjmp_buf escape;
char error[256];

// Ends the launch. The place is a source line, or a code address for addr2line.
[[noreturn]] void fail(const char* why, int line = 0, void* code = nullptr) {
  in_kernel = false;
  Dl_info library;
  const size_t offset = code && dladdr(code, &library) ? (char*)code - (char*)library.dli_fbase : 0;
  snprintf(error, sizeof error, "%s|%d|%zx|block (%u, %u, %u), thread (%u, %u, %u)", why, line, offset,
           blockIdx.x, blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
  siglongjmp(escape, 1);
}

void on_signal(int signal, siginfo_t*, void* context) {
  void* code = nullptr;
#ifdef __x86_64__
  code = reinterpret_cast<void*>(static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP]);
#endif
  fail(signal == SIGSEGV ? "illegal address"
                         : "undefined behaviour (misaligned access, array index, overflow, shift or division)",
       0, code);
}

void wait(State state, int line) {
  current->state = state;
  current->line = line;
  switch_context(&current->context, &scheduler);
}

// Waits for the lanes of the mask, and returns lane 0 of this warp.
Fiber* meet(unsigned mask, unsigned long long value, int line) {
  if (!(mask >> emu::lane() & 1)) fail("lane is not in its own mask", line);
  current->mask = mask;
  current->sent = value;
  wait(AT_WARP, line);
  return current - emu::lane();
}

// ---- Scheduling

// Lets go each group of lanes that waits at the same line with the same mask. Returns whether any waited.
bool release_lanes(Fiber* warp, int n_lanes) {
  unsigned waiting = 0, live = 0, released = 0;
  for (int lane = 0; lane < n_lanes; ++lane) {
    waiting |= unsigned(warp[lane].state == AT_WARP) << lane;
    live |= unsigned(warp[lane].state != DONE) << lane;
  }
  for (int lane = 0; lane < n_lanes; ++lane) {
    if (!((waiting & ~released) >> lane & 1)) continue;
    const unsigned group = warp[lane].mask & live;
    bool complete = (group & waiting & ~released) == group;
    for (int peer = 0; complete && peer < n_lanes; ++peer) {
      complete = !(group >> peer & 1) || (warp[peer].mask == warp[lane].mask && warp[peer].line == warp[lane].line);
    }
    if (!complete) continue;
    for (int peer = 0; peer < n_lanes; ++peer) {
      if (!(group >> peer & 1)) continue;
      warp[peer].shown = warp[peer].sent;
      warp[peer].peers = group;
      warp[peer].state = READY;
    }
    released |= group;
  }
  if (waiting && !released) fail("lanes named in a warp mask never arrive", warp[__builtin_ctz(waiting)].line);
  return waiting;
}

// Runs a warp as far as it can go alone: the greatest skew between warps exposes a missing barrier.
void run_warp(Fiber* warp, int n_lanes, const std::vector<int>& lanes) {
  do {
    for (int lane : lanes) {
      if (lane >= n_lanes || warp[lane].state != READY) continue;
      current = warp + lane;
      threadIdx = current->index;
      in_kernel = true;
      switch_context(&scheduler, &current->context);
      in_kernel = false;
    }
  } while (release_lanes(warp, n_lanes));
}

std::minstd_rand shuffler;

void arrange(std::vector<int>& items, size_t count) {
  items.resize(count);
  std::iota(items.begin(), items.end(), 0);
  if (launch.order == 1) std::reverse(items.begin(), items.end());
  if (launch.order > 1) std::shuffle(items.begin(), items.end(), shuffler);
}

uint3 position(unsigned number, uint3 size) { return {number % size.x, number / size.x % size.y, number / size.x / size.y}; }

void run_thread() {
  launch.body(launch.arguments);
  wait(DONE, 0);
}

void run_block() {
  static std::vector<int> warps, lanes;  // static, since `fail` skips destructors
  const int n_threads = blockDim.x * blockDim.y * blockDim.z;
  ++block_serial;
  unsigned char* const unused = launch.dynamic_shared + launch.dynamic_bytes;
  unsigned char* const after = launch.dynamic_shared + emu::MOST_SHARED;
  memset(shared.start, launch.poison, unused - shared.start);
  memset(after, launch.poison, shared.start + shared.size - after);
  for (int t = 0; t < n_threads; ++t) {
    fibers[t].index = position(t, blockDim);
    fibers[t].state = READY;
    fibers[t].warp_epoch = 0;
    // The stacks are staggered, so that their tops do not share cache sets.
    make_context(&fibers[t].context, (char*)stacks.start + t * STACK, STACK - 64 * (t % 512), run_thread);
  }
  for (;;) {
    ++block_epoch;
    arrange(warps, (n_threads + WARP - 1) / WARP);
    arrange(lanes, WARP);
    for (int warp : warps) run_warp(fibers + WARP * warp, std::min(WARP, n_threads - WARP * warp), lanes);
    for (int t = 1; t < n_threads; ++t) {
      if (fibers[t].line != fibers[0].line) {
        fail("__syncthreads not reached by every thread", std::max(fibers[t].line, fibers[0].line));
      }
    }
    if (fibers[0].state == DONE) return;
    for (int t = 0; t < n_threads; ++t) fibers[t].state = READY;
  }
}

int find_shared_memory(dl_phdr_info* library, size_t, void*) {
  for (int i = 0; library->dlpi_tls_data && i < library->dlpi_phnum; ++i) {
    if (library->dlpi_phdr[i].p_type != PT_TLS) continue;
    shared = {static_cast<unsigned char*>(library->dlpi_tls_data), library->dlpi_phdr[i].p_memsz};
    if (shared.holds(launch.dynamic_shared)) return 1;
  }
  return 0;
}

// ---- Race check. With -fsanitize=thread, g++ calls our hooks at every load and store.

struct Access {
  unsigned block, epoch, warp_epoch;  // block 0: none yet
  int thread;
};
struct History { Access write, read, other_read; };
std::unordered_map<char*, History> histories;

void check_access(char* at, size_t size, bool is_write, void* code) {
  const bool is_builtin = at >= (char*)std::min({&threadIdx, &blockIdx, &blockDim, &gridDim}) &&
                          at < (char*)(std::max({&threadIdx, &blockIdx, &blockDim, &gridDim}) + 1);
  if (!in_kernel || stacks.holds(at) || is_builtin) return;
  const bool is_shared = shared.holds(at);
  const Access now{block_serial, block_epoch, current->warp_epoch, int(current - fibers)};
  auto races = [&](const Access& earlier) {
    if (earlier.block != now.block) return earlier.block && !is_shared;
    const bool same_warp = earlier.thread / WARP == now.thread / WARP;
    return earlier.thread != now.thread && earlier.epoch == now.epoch && (!same_warp || earlier.warp_epoch == now.warp_epoch);
  };
  code = static_cast<char*>(code) - 1;  // from the return address into the call
  for (size_t i = 0; i < size; i += 4) {
    History& history = histories[at + i];
    if (races(history.write) || (is_write && (races(history.read) || races(history.other_read)))) {
      fail("data race", 0, code);
    }
    if (is_shared && !is_write && history.write.block != now.block) {
      fail("read of shared memory that nothing has written", 0, code);
    }
    if (!is_write && races(history.read)) history.other_read = history.read;
    (is_write ? history.write : history.read) = now;
  }
}

void run_grid() {
  static std::vector<int> blocks;
  if (!stacks.start) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    stacks = {(unsigned char*)mmap(nullptr, MOST_THREADS * STACK, PROT_READ | PROT_WRITE, flags, -1, 0), MOST_THREADS * STACK};
  }
  if (!dl_iterate_phdr(find_shared_memory, nullptr)) fail("the emulator did not find the shared memory");
  memset(launch.dynamic_shared, launch.poison, emu::MOST_SHARED);
  if (!histories.empty()) histories = {};
  shuffler.seed(launch.order);
  flush_denormals();
  const size_t n_blocks = size_t(gridDim.x) * gridDim.y * gridDim.z;
  arrange(blocks, n_blocks);
  for (unsigned block : blocks) {
    blockIdx = position(block, gridDim);
    if (!launch.only_last_block || block == n_blocks - 1) run_block();
  }
  for (size_t i = launch.dynamic_bytes; i < emu::MOST_SHARED; ++i) {
    if (launch.dynamic_shared[i] != launch.poison) fail("write past the end of dynamic shared memory");
  }
}

}  // namespace

namespace emu {

int lane() { return (current - fibers) % WARP; }

void sync_block(int line) { wait(AT_BLOCK, line); }

void sync_warp(unsigned mask, int line) {
  meet(mask, 0, line);
  ++current->warp_epoch;
}

unsigned ballot(unsigned mask, bool vote, int line) {
  const Fiber* warp = meet(mask, vote, line);
  unsigned votes = 0;
  for (int lane = 0; lane < WARP; ++lane) {
    if (current->peers >> lane & 1) votes |= unsigned(warp[lane].shown) << lane;
  }
  return votes;
}

unsigned long long shuffle(unsigned mask, unsigned long long bits, int source, int line) {
  const Fiber* warp = meet(mask, bits, line);
  if (!(current->peers >> source & 1)) fail("shuffle reads a lane that is not taking part", line);
  return warp[source].shown;
}

}  // namespace emu

extern "C" {

// Returns "" or "why|line|code offset|where".
const char* emu_launch(const Launch* wanted) {
  static char signal_stack[65536];
  static const int signals[] = {SIGSEGV, SIGILL, SIGTRAP, SIGFPE};
  static struct sigaction earlier_actions[4];
  static stack_t earlier_stack;
  static fenv_t earlier_rounding;
  const stack_t stack{signal_stack, 0, sizeof signal_stack};
  struct sigaction action {};
  action.sa_sigaction = on_signal;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaltstack(&stack, &earlier_stack);
  for (int i = 0; i < 4; ++i) sigaction(signals[i], &action, earlier_actions + i);
  fegetenv(&earlier_rounding);

  launch = *wanted;
  gridDim = launch.grid;
  blockDim = launch.block;
  error[0] = 0;
  if (!sigsetjmp(escape, 1)) run_grid();

  fesetenv(&earlier_rounding);
  for (int i = 0; i < 4; ++i) sigaction(signals[i], earlier_actions + i, nullptr);
  sigaltstack(&earlier_stack, nullptr);
  return error;
}

#define HOOKS(name, size, ...)                                                                                \
  void __tsan_read##name(char* at __VA_ARGS__) { check_access(at, size, false, __builtin_return_address(0)); } \
  void __tsan_write##name(char* at __VA_ARGS__) { check_access(at, size, true, __builtin_return_address(0)); }
HOOKS(1, 1) HOOKS(2, 2) HOOKS(4, 4) HOOKS(8, 8) HOOKS(16, 16) HOOKS(_range, size, , size_t size)
void __tsan_init() {}
}
