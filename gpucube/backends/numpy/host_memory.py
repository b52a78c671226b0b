"""How much of the host's memory this process can still take."""

from contextlib import suppress
from pathlib import Path

import psutil

# Where a container sees its own limit, in the two versions of control groups.
LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def available_bytes() -> int:
    available = psutil.virtual_memory().available
    for name in LIMIT_FILES:
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limit, own = int(Path(name).read_text()), psutil.Process().memory_info()
            available = min(available, limit - own.rss + own.shared)  # mapped files can give way
    return max(0, int(available))
