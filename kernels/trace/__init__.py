"""Turning a NumPy formula into a graph of primitives, and that graph into its derivatives."""

from crossplace.kernels.trace import numpy_api

__all__ = ["numpy_api"]
