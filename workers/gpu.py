"""Reaching an NVIDIA GPU through CuPy."""

from __future__ import annotations

import importlib
from types import ModuleType

from crossplace.kernels.graph import Array
from crossplace.kernels.layouts import storage
from crossplace.workers.place import Unavailable


def open_gpu(device: int = 0) -> tuple[ModuleType, dict[str, str]]:
    """Give CuPy with this device selected, and their versions. Raises Unavailable, as there is no fallback."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise Unavailable(f"CuPy is not installed ({error}): install the `cuda` or `cuda13` extra") from None
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise Unavailable(f"CuPy finds no GPU ({error}): check the card and its driver with nvidia-smi") from None
    if device >= count:
        raise Unavailable(f"there is no GPU {device}: this machine has {count}")
    cupy.cuda.Device(device).use()
    return cupy, {
        "cupy": cupy.__version__,
        "cuda": "{}.{}".format(*divmod(runtime.runtimeGetVersion() // 10, 100)),
        "device": runtime.getDeviceProperties(device)["name"].decode(),
        "mode": str(device),
    }


def to_device(cupy: ModuleType, values: Array, layout: str) -> Array:
    buffer, strides = storage(values, layout)
    memory = cupy.asarray(buffer).data
    return cupy.ndarray(values.shape, values.dtype, memory, tuple(stride * values.itemsize for stride in strides))
