"""The signature of a user's kernel for an op that has no formula."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class OpaqueKernel:
    name: str
    source: tuple[str, str]
    inputs: tuple[str, ...]
    defaults: tuple[tuple[str, Any], ...]  # of its attributes
    dtypes: tuple[str, ...]  # those fine enough to take differences in
    example: str  # a job's `inputs`, in JSON
