"""Where a call's time goes on a GPU."""

from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest import mock


def kernel_times(call: Callable[[], Any]) -> str:
    """Each of our kernels' time in one call, by CUDA events, with its number of launches."""
    import cupy

    from gpucube.backends.cupy import launch

    compiled, launches = launch.compiled, []

    def timed(kernel: str, *specialisation: Any) -> Callable[..., None]:
        function = compiled(kernel, *specialisation)

        def run(*arguments: Any, **options: Any) -> None:
            begun, ended = cupy.cuda.Event(), cupy.cuda.Event()
            begun.record()
            function(*arguments, **options)
            ended.record()
            launches.append((kernel.partition(".")[2], begun, ended))

        return run

    with mock.patch.object(launch, "compiled", timed):
        call()
    cupy.cuda.get_current_stream().synchronize()
    counts, times = Counter(name for name, _, _ in launches), Counter[str]()
    for name, begun, ended in launches:
        times[name] += cupy.cuda.get_elapsed_time(begun, ended)
    return ", ".join(f"{name} {ms:.2f} ms in {counts[name]}" for name, ms in times.most_common())
