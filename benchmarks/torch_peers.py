"""The same computations in plain PyTorch, on whichever device holds the table."""

from typing import Any

import numpy as np

_SWEEPS = 200  # PyTorch has no NNLS; the table shows the error that this many steps leave


def _tensor(table: Any) -> Any:
    import torch

    return torch.as_tensor(table).float()


def _principal(pixels: Any, count: int) -> tuple[Any, Any]:
    import torch

    values, vectors = torch.linalg.eigh((pixels.T @ pixels).double())
    return values.flip(0)[:count], vectors.flip(1)[:, :count].float()


def pca(table: Any, n_components: int) -> np.ndarray:
    pixels = _tensor(table)
    centred = pixels - pixels.mean(0)
    values, axes = _principal(centred, n_components)
    centred @ axes
    return (values / (len(pixels) - 1)).cpu().numpy()


def vca(table: Any, truth: np.ndarray) -> np.ndarray:
    """One run of the published algorithm's projective branch, without its estimate of the noise."""
    import torch

    pixels, p = _tensor(table), len(truth)
    axes = _principal(pixels, p)[1]
    points = pixels @ axes
    placed = points / (points @ points.mean(0))[:, None]
    random = torch.as_tensor(np.random.default_rng(0).normal(size=(p, p))).to(points)
    corners, picks = torch.zeros_like(random), []
    corners[-1, 0] = 1
    for i, direction in enumerate(random):
        direction = direction - corners @ (torch.linalg.pinv(corners) @ direction)
        picks.append((placed @ direction).abs().argmax())
        corners[:, i] = placed[picks[-1]]
    return (points[torch.stack(picks)] @ axes.T).cpu().numpy()


def nnls(table: Any, truth: np.ndarray, sum_to_one: bool) -> Any:
    """The alternating direction method of multipliers: one small product for each step."""
    import torch

    pixels, p = _tensor(table), len(truth)
    gram = truth.astype(np.float64) @ truth.T
    penalty = np.sqrt(np.prod(np.linalg.eigvalsh(gram)[[0, -2]]))
    inverse, constant = np.linalg.inv(gram + penalty * np.eye(p)), np.zeros(p)
    if sum_to_one:
        constant = inverse.sum(axis=0) / inverse.sum()
        inverse = inverse - np.outer(constant, inverse.sum(axis=0))
    weights, step, constant = (
        torch.as_tensor(array).to(pixels)
        for array in (truth.T @ inverse, penalty * inverse, constant)
    )
    start = torch.addmm(constant, pixels, weights)
    state = start.clone()  # the solution where it is positive, and its multiplier where not
    for _ in range(_SWEEPS):
        state = torch.addmm(start + state.clamp(max=0), state.abs(), step)
    return state.clamp(min=0)


def kmeans(table: Any, start: np.ndarray, n_iter: Any) -> np.ndarray:
    import torch

    pixels = _tensor(table)
    centres = torch.as_tensor(start).to(pixels)
    for _ in range(n_iter):
        labels = torch.addmm((centres * centres).sum(1), pixels, centres.T, alpha=-2).argmin(1)
        members = torch.nn.functional.one_hot(labels, len(centres)).to(pixels)
        centres = members.T @ pixels / members.sum(0).clamp(min=1)[:, None]
    return centres.cpu().numpy()


def mcr(table: Any, start: np.ndarray, n_iter: int) -> Any:
    """Two products, and clipping."""
    import torch

    pixels = _tensor(table)
    spectra = torch.as_tensor(start).to(pixels)
    for _ in range(n_iter):
        amounts = (pixels @ torch.linalg.pinv(spectra)).clamp(min=0)
        spectra = torch.linalg.solve(amounts.T @ amounts, amounts.T @ pixels).clamp(min=0)
    return spectra
