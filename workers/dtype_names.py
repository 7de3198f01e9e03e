"""The names that people give to dtypes."""

from __future__ import annotations

import re

_PREFIX = re.compile(r"^(torch|paddle|np|numpy|jnp|jax\.numpy|cp|cupy|tl|ml_dtypes)\.")
# Plain "float" and "int" are not here: they have 32 bits in PyTorch, and 64 in NumPy.
_OTHER_NAMES = {
    "float64": ("fp64", "f64", "double"),
    "float32": ("fp32", "f32", "single", "torch.float"),
    "float16": ("fp16", "f16", "half"),
    "bfloat16": ("bf16",),
    "int64": ("i64", "long"),
    "int32": ("i32", "torch.int"),
}
_BY_OTHER_NAME = {other: name for name, others in _OTHER_NAMES.items() for other in others}


def dtype_name(typed: str) -> str:
    """Give our name for `bf16` or `torch.float16`. An unknown one is left for the caller to refuse."""
    whole = typed.strip().lower()
    bare = _PREFIX.sub("", whole)
    return _BY_OTHER_NAME.get(whole) or _BY_OTHER_NAME.get(bare, bare)
