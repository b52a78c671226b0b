"""Shares out `memory_limit`: up to a half for tiles under way, the rest for resident arrays."""

import math
import re
import weakref
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gpucube.backends.protocol import Backend, Memory
from gpucube.errors import InputError, MemoryLimitError

_TILES_IN_LIMIT = 8
_LARGE_FACTOR = 4  # of the tiles that room is left for
_UNCOUNTED = 4 << 20  # band-sized tables up to this size are allowed under any limit


def parse_size(size: Any) -> int | None:
    """Read a number of bytes, or text such as "2GB" (2e9) or "512 MiB" (2 ** 29)."""
    if size is None:
        return None
    count = size
    pattern = r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*(?:([kmgt])(i?))?b?\s*"
    if isinstance(size, str) and (match := re.fullmatch(pattern, size.lower())):
        number, prefix, binary = match.groups()
        count = float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")
    if isinstance(count, bool) or not isinstance(count, Real) or not 1 <= float(count) < math.inf:
        raise InputError(f'memory_limit must be a size such as "2GB" or bytes, not {size!r}.')
    return int(float(count))


class Plan(NamedTuple):
    tile_pixels: int
    n_workers: int


class Budget:
    def __init__(self, backend: Backend, limit: int | None) -> None:
        self._backend, self.limit = backend, limit
        self._resident = self._halvings = 0
        self._keepers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._holds: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._is_short = False

    def plan(
        self, n_pixels: int, reading: Memory, step: Memory, factor: int = 1, most: int = 0
    ) -> Plan:
        """Size the tiles. Their size changes rounding, so it follows neither threads nor luck."""
        need = reading.plus(step)
        size = self._backend.tile_bytes(n_pixels * need.per_pixel, step.fixed, factor)
        size = min(size + need.per_pixel - 1, most or 2**62)  # in whole pixels
        n_workers = 2 * self._backend.n_workers  # one waits while one runs
        if self.limit is not None:
            self.require(step.fixed)
            if self.limit < need.per_pixel:
                raise MemoryLimitError(
                    f"memory_limit is {self.limit} bytes, and a pixel needs {need.per_pixel}: "
                    'raise it, or give it a unit, as in "2GB".'
                )
            size = min(size, self.limit // _TILES_IN_LIMIT)
            if self._resident and size + need.fixed > max(_UNCOUNTED, self.limit - self._resident):
                self.evict()
            free = min(self.limit // 2, self.limit - self._resident)
            n_workers = min(n_workers, max(1, free // (size + need.fixed + 1)))
        return Plan(max(1, (size >> self._halvings) // need.per_pixel), n_workers)

    def require(self, n_bytes: int, what: str = "bands or components") -> None:
        """Refuse work whose band-sized tables alone break the limit."""
        if self.limit is not None and n_bytes > max(_UNCOUNTED, self.limit // 2):
            raise MemoryLimitError(
                f"This many {what} do not fit in memory_limit: "
                f"raise it to at least {math.ceil(2 * n_bytes / 1e6)}MB."
            )

    def reserve(
        self,
        owner: object,
        n_pixels: int,
        bytes_per_pixel: int,
        *,
        or_none: bool = False,
        share: float = 1,
    ) -> int:
        """Say how many pixels may stay resident, and hold their room while `owner` lives.

        They take at most a `share` of what is left.
        """
        is_trifle = self._resident + n_pixels * bytes_per_pixel <= _UNCOUNTED
        if is_trifle and self.limit is None and self._backend.xp is np:
            room = 2 * _UNCOUNTED  # asking the system would take longer than a small call
        else:
            room = 0 if self._is_short else self._room - self._resident
        count = min(n_pixels, int(max(0, room) * share) // bytes_per_pixel)
        count = 0 if or_none and count < n_pixels else count
        self._hold(count * bytes_per_pixel)
        self._holds[owner] = weakref.finalize(owner, self._hold, -count * bytes_per_pixel)
        return count

    def halve_tiles(self) -> None:
        """The device has less than it seemed to have, so nothing more becomes resident either."""
        self._halvings, self._is_short = self._halvings + 1, True

    def restore_tiles(self) -> None:
        self._halvings = 0

    def may_evict(self, keeper: Any) -> None:
        self._keepers.add(keeper)

    def evict(self) -> bool:
        """Drop the resident tables that can be read again, and say whether there were any."""
        keepers = list(self._keepers)
        self._keepers.clear()
        for keeper in keepers:
            keeper.forget()
            self._holds[keeper]()
            self.restore_tiles()
        return bool(keepers)

    def capacity(self, bytes_per_pixel: int) -> int:
        """How many pixels a job can hold that needs them all at once, and no tiles meanwhile."""
        whole = self._room if self.limit is None else self.limit
        return max(0, whole - self._resident) // bytes_per_pixel

    @cached_property
    def _room(self) -> int:
        if self.limit is None:
            return self._backend.spare_bytes()
        usual_tile = self._backend.tile_bytes(self.limit * _TILES_IN_LIMIT, 0, _LARGE_FACTOR)
        return self.limit - min(self.limit // 2, 2 * self._backend.n_workers * usual_tile)

    def _hold(self, n_bytes: int) -> None:
        self._resident += n_bytes
