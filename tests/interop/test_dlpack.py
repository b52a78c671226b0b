"""PyTorch and JAX on the CPU; and on a GPU, or else a mock of PyTorch on the CuPy stand-in."""

import os
import subprocess
import sys
import types

import numpy as np
import pytest

import gpucube
from tests import support
from tests.support import SIX, module

TABLE, ENDMEMBERS, _ = support.mixture(600, 12, 3, 30)
IMAGE = TABLE.reshape(20, 30, 12)


@pytest.fixture(params=["torch", "jax.numpy"])
def make(request, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    library = module(request.param)
    return lambda values: library.asarray(np.array(values))


@pytest.mark.parametrize("method", SIX)
def test_results_are_of_the_inputs_kind(make, method, backend):
    array, model = make(IMAGE), support.six_methods(make(ENDMEMBERS), backend=backend)[method]
    fitted = (model.fit_predict if hasattr(model, "predict") else model.fit_transform)(array)
    for result in (fitted, support.result_of(model, array), gpucube.apply(model, [array])[0]):
        assert type(result) is type(array)
        support.assert_same_result(np.from_dlpack(result), support.result_of(model, IMAGE))


def test_nothing_is_copied(make):
    array = make(IMAGE)
    assert np.shares_memory(gpucube.Cube(array, band_axis=0).stored(), np.from_dlpack(array))


def test_gradients_brain_floats_and_out():
    torch, model = module("torch"), gpucube.NNLS(ENDMEMBERS)
    tensor, out = torch.tensor(IMAGE, requires_grad=True), torch.empty(20, 30, 3)
    assert model.transform(tensor, out=out) is out
    np.testing.assert_array_equal(out.numpy(), model.transform(IMAGE))
    assert torch.equal(
        model.transform(tensor.bfloat16()), model.transform(tensor.bfloat16().float())
    )
    with pytest.raises(gpucube.InputError, match="shares memory"):
        model.transform(tensor, out=tensor[..., :3])
    with pytest.raises(gpucube.InputError, match=r"cannot be shared|out must be"):
        model.transform(tensor, out=out.bfloat16())
    with pytest.raises(gpucube.InputError, match=r"cannot be shared|out must be"):
        gpucube.prepare(model, IMAGE.shape, "f4")(tensor, out=out.bfloat16())
    with pytest.raises(gpucube.InputError, match="dense array"):
        model.transform(tensor.to_sparse())


@pytest.fixture
def mock_torch(emulator, monkeypatch):
    """What gpucube uses of PyTorch's CUDA side, with a current stream of its own."""
    stream = emulator.cuda.Stream()

    class Tensor:
        def __init__(self, values):
            self.values, self.dtype, self.ndim = values, values.dtype, values.ndim

        def detach(self):
            return self

        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream=None):
            torch.consumers.append(stream)
            return self.values

    cuda = types.SimpleNamespace(
        current_stream=lambda _: types.SimpleNamespace(cuda_stream=stream.ptr)
    )
    torch = types.ModuleType("torch")
    vars(torch).update(Tensor=Tensor, cuda=cuda, stream=stream, consumers=[])
    torch.from_dlpack = lambda array: Tensor(array.__dlpack__(stream=stream.ptr))
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


@pytest.mark.parametrize("method", SIX)
def test_the_work_runs_on_the_tensors_stream(mock_torch, emulator, method):
    model = support.six_methods(ENDMEMBERS, backend="cupy")[method]
    tensor = mock_torch.Tensor(emulator.asarray(IMAGE)._values)
    assert gpucube.Cube(tensor).stored().data.ptr == tensor.values.ctypes.data
    with emulator.cuda.Stream() as cupys_own:
        fitted = (model.fit_predict if hasattr(model, "predict") else model.fit_transform)(tensor)
        results = fitted, support.result_of(model, tensor)
    assert not cupys_own._log
    assert mock_torch.stream._log
    assert "another stream waits" not in mock_torch.stream._log
    for result in results:
        support.assert_same_result(result.values, support.result_of(model, IMAGE))


@pytest.mark.gpu
@pytest.mark.skipif(support.EMULATED, reason="needs a GPU")
def test_real_cuda_tensors_on_a_busy_stream():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    model = gpucube.NNLS(ENDMEMBERS, backend="cupy")
    source = torch.tensor(IMAGE, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.zeros_like(source)
        torch.cuda._sleep(10**9)
        maps = model.transform(tensor.copy_(source))
        assert maps.is_cuda
        support.assert_close(maps.cpu().numpy(), model.transform(IMAGE))


def test_a_mask_is_copied_on_the_stream_that_waited_for_it(mock_torch, emulator):
    mask = mock_torch.Tensor(emulator.asarray(IMAGE[..., 0] > 0.4)._values)
    with emulator.cuda.Stream() as copying:
        assert np.array_equal(gpucube.Cube(IMAGE, valid=mask).valid, IMAGE[..., 0] > 0.4)
    assert mock_torch.consumers == [copying.ptr]
    assert ("download", 600) in copying._log


@pytest.mark.parametrize("use", ["out", "frame's out", "list"])
def test_cupys_arrays_keep_their_order_on_a_tensors_stream(mock_torch, emulator, use):
    model, tensor = gpucube.NNLS(ENDMEMBERS, backend="cupy"), emulator.asarray(IMAGE)._values
    run, tensor = gpucube.prepare(model, IMAGE.shape, "f4"), mock_torch.Tensor(tensor)
    with emulator.cuda.Stream() as own:
        out, member = emulator.zeros((20, 30, 3), "f4"), emulator.asarray(IMAGE) + 1
        before = own._clock
        {
            "out": lambda: model.transform(tensor, out=out),
            "frame's out": lambda: run(tensor, out=out),
            "list": lambda: gpucube.PCA(2, backend="cupy").fit([tensor, member]),
        }[use]()
    assert mock_torch.stream._follows[own] >= before
    assert own._follows[mock_torch.stream] == mock_torch.stream._clock


@pytest.mark.parametrize("use", ["out", "frame's out", "jax", "jax frame", "jax in a list"])
def test_work_on_another_stream_ends_before_its_array_is_handed_back(mock_torch, emulator, use):
    class JaxArray:
        def __init__(self, values):
            self.dtype, self.ndim, self.__dlpack__ = values.dtype, values.ndim, values.__dlpack__
            self.__dlpack_device__ = values.__dlpack_device__

        def __array_namespace__(self):
            return types.ModuleType("mock_jax")

    model, resident = gpucube.NNLS(ENDMEMBERS, backend="cupy"), emulator.asarray(IMAGE)
    run, out = gpucube.prepare(model, IMAGE.shape, "f4"), emulator.empty((20, 30, 3), "f4")
    calls = {
        "out": lambda: model.transform(resident, out=mock_torch.Tensor(out._values)),
        "frame's out": lambda: run(resident, out=mock_torch.Tensor(out._values)),
        "jax": lambda: model.transform(JaxArray(resident), out=out),
        "jax frame": lambda: run(JaxArray(resident), out=out),
        "jax in a list": lambda: model.transform(
            [resident, JaxArray(resident)], out=[out, out + 0]
        ),
    }
    with emulator.cuda.Stream() as stream:
        calls[use]()
    assert stream._log[-2:] == ["active_set<float, 1>", "wait"]


@pytest.mark.gpu
@pytest.mark.skipif(support.EMULATED, reason="needs a GPU")
def test_real_masks_and_outputs_on_a_busy_stream(cupy):
    torch, model = pytest.importorskip("torch"), gpucube.NNLS(ENDMEMBERS, backend="cupy")
    expected = model.transform(IMAGE)
    mask, out = torch.zeros(20, 30, dtype=bool).cuda(), torch.zeros(20, 30, 3).cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        assert gpucube.Cube(IMAGE, valid=mask.fill_(True)).valid.all()
        torch.cuda._sleep(10**9)
        model.transform(cupy.asarray(IMAGE), out=out.fill_(7))
        support.assert_close(out.cpu().numpy(), expected)


@pytest.mark.skipif(support.EMULATED, reason="needs a GPU")
def test_real_jax_arrays_on_a_gpu(cupy):
    """In a process of its own, since JAX chooses its platform once."""
    pytest.importorskip("jax")
    code = """
import jax, numpy, gpucube
from gpucube.synthetic import scene
cube, endmembers, _ = scene(300, 100, 4)
model = gpucube.NNLS(endmembers, backend="cupy")
maps = model.transform(jax.numpy.asarray(cube) * 1)
jax.numpy.zeros(cube.shape).block_until_ready()  # it may take the input's memory
assert maps.device.platform == jax.default_backend()
assert numpy.array_equal(maps, model.transform(cube))
"""
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    subprocess.run([sys.executable, "-c", code], check=True, cwd=support.ROOT, env=environment)
