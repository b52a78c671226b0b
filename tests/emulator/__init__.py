"""Runs unchanged CUDA kernels, and the host code around them, without a GPU."""
