"""The errors that gpucube raises. Each message names the cause and the fix."""


class GpucubeError(Exception):
    """The base of all gpucube's errors."""


class InputError(GpucubeError, ValueError):
    """The data or a parameter cannot be used."""


class FormatError(InputError):
    """A file is damaged, ambiguous or of an unknown kind."""


class BackendError(GpucubeError, RuntimeError):
    """The backend that was asked for cannot run."""


class BackendWarning(RuntimeWarning):
    """There is a GPU, but it does not work, so "auto" computes on the CPU."""


class MemoryLimitError(InputError):
    """`memory_limit` is too small for the job."""


class OutputExistsError(GpucubeError, FileExistsError):
    """Writing the result would replace a file."""


def cause_of(error: BaseException) -> str:
    """Another library's error in a few words, to quote in one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
