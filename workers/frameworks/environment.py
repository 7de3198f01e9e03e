"""The variables that frameworks read as they are imported, which a kernel file may do in its first line."""

from __future__ import annotations

import os

_NO_FALLBACK = {
    "PYTORCH_ENABLE_MPS_FALLBACK": "0",
    "PYTORCH_ENABLE_XPU_FALLBACK": "0",
    "TORCHDYNAMO_SUPPRESS_ERRORS": "",  # any other value runs eagerly what fails to compile
}


def share_devices() -> None:
    """JAX would reserve most of a GPU's memory, which other places need too."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def prepare_environment() -> None:
    """Call this first in a place's own process."""
    share_devices()
    os.environ.update({name: value for name, value in _NO_FALLBACK.items() if name in os.environ})
    # At this level, that part of Paddle logs only the kernels that it runs on the CPU instead of the device.
    os.environ["GLOG_vmodule"] = ",".join(filter(None, ["kernel_factory=3", os.environ.get("GLOG_vmodule")]))
