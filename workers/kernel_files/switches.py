"""Variables under which a library runs a kernel's Python source, and not the code that it would compile."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from crossplace.workers.frameworks import dynamo

_SWITCHES = {  # each with the module that it acts on, and what it does
    "TRITON_INTERPRET": ("triton", "Triton kernels are interpreted on the CPU"),
    "NUMBA_ENABLE_CUDASIM": ("numba", "Numba's CUDA kernels are simulated on the CPU"),
    "NUMBA_DISABLE_JIT": ("numba", "Numba compiles nothing"),
    "JAX_DISABLE_JIT": ("jax", "jax.jit compiles nothing"),
}
_OFF = ("", "0", "f", "false", "n", "no", "off")


def switches_in_effect() -> Iterator[str]:
    """Give a sentence for each that acts on a library which this process has imported."""
    if dynamo.is_loaded() and (switch := dynamo.switched_off_by()):
        yield f"{switch} is set, so torch.compile compiles nothing"
    for name, (module, effect) in _SWITCHES.items():
        if module in sys.modules and (value := os.environ.get(name, "")).lower() not in _OFF:
            yield f"{name}={value} is set, so {effect}"
