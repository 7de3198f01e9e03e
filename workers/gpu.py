"""Reaching an NVIDIA GPU through CuPy."""

from __future__ import annotations

import importlib
import os
from types import ModuleType

from crossplace.kernels.graph import Array
from crossplace.kernels.layouts import storage
from crossplace.workers.errors import message_of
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
    try:  # CuPy finds the card through the driver alone, and loads the toolkit's libraries only when it needs them
        cupy.cuda.Device(device).use()
        cupy.asnumpy(cupy.ones((2, 2)) @ cupy.ones((2, 2)))
    except Exception as error:
        fix = "free the card if it is busy, or install the `cuda` or `cuda13` extra, which brings the toolkit"
        raise Unavailable(f"CuPy cannot run on GPU {device} ({message_of(error)[:300]}): {fix}") from None
    return cupy, {
        "cupy": cupy.__version__,
        "cuda": "{}.{}".format(*divmod(runtime.runtimeGetVersion() // 10, 100)),
        "device": runtime.getDeviceProperties(device)["name"].decode(),
        "mode": str(device),
        "tf32": "off" if os.environ.get("CUPY_TF32", "0") in ("", "0") else "on",
        **tf32_override(),
    }


def tf32_override() -> dict[str, str]:
    """Give the variables that overrule a library's own choice of TF32, where they are set."""
    names = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
    return {name: os.environ[name] for name in names if name in os.environ}


def to_device(cupy: ModuleType, values: Array, layout: str) -> Array:
    buffer, strides, offset = storage(values, layout)
    memory = cupy.asarray(buffer).data + offset * values.itemsize
    return cupy.ndarray(values.shape, values.dtype, memory, tuple(stride * values.itemsize for stride in strides))
