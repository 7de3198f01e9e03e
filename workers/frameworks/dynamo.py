"""Holding a kernel file's `torch.compile` to compiling. Nothing here imports PyTorch."""

from __future__ import annotations

import itertools
import os
import sys

_SWITCHES = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
_MOST_CASES = 500  # between resets; PyTorch keeps the code of every shape that it has seen
_cases = itertools.count(1)


def is_loaded() -> bool:
    return "torch._dynamo" in sys.modules


def switched_off_by() -> str | None:
    return next((f"{name}=1" for name in _SWITCHES if os.environ.get(name) == "1"), None)


def keep_compiling() -> None:
    """After eight shapes PyTorch would run the function eagerly, and a sweep has hundreds."""
    if dynamo := sys.modules.get("torch._dynamo"):
        config = dynamo.config
        config.cache_size_limit = config.accumulated_cache_size_limit = sys.maxsize  # every release has these names
        config.suppress_errors = False
        if hasattr(config, "fail_on_recompile_limit_hit"):  # a function may have a limit of its own
            config.fail_on_recompile_limit_hit = True
        if next(_cases) % _MOST_CASES == 0:
            dynamo.reset()
