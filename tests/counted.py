"""Makes a real GPU's memory keep the emulator's accounts, so that one test serves both."""

from contextlib import contextmanager
from unittest import mock

from tests.emulator import memory, settings


@contextmanager
def counted_memory(cupy):
    """Allocations show in `memory.usage`, and fail beyond `settings.device_bytes`."""
    pool, held, before = cupy.get_default_memory_pool(), {}, cupy.cuda.get_allocator()

    def allocate(n_bytes, device):
        if memory.usage.now + n_bytes > settings.device_bytes:
            raise cupy.cuda.memory.OutOfMemoryError(n_bytes, memory.usage.now)
        block = pool.malloc(n_bytes)
        held[block.ptr] = block, n_bytes
        memory.count(n_bytes)
        return block.ptr

    def free(pointer, device):
        memory.count(-held.pop(pointer)[1])

    def free_and_total():
        return settings.device_bytes - memory.usage.now - pool.free_bytes(), settings.device_bytes

    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, free).malloc)
    try:
        with mock.patch.object(cupy.cuda.runtime, "memGetInfo", free_and_total):
            yield
    finally:
        cupy.cuda.set_allocator(before)
