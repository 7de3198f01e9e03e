"""Large results leave a place's process through a file that has no name. A pipe takes three times as long."""

from __future__ import annotations

import io
import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import numpy as np

from crossplace.kernels.graph import Shape
from crossplace.workers.place import Outcome

_LARGE = 2**20  # bytes
_SPARED = 2**30  # bytes of the disk, which the service's database may be on


class _Written(NamedTuple):
    """It stands for a tensor in an outcome that is on its way."""

    start: int
    shape: Shape
    dtype: np.dtype[Any]


class Handover:
    """Give it to a process as that starts. The two sides take turns: one puts, and then the other takes."""

    def __init__(self, inherited: Any = None) -> None:
        opener = partial(open, inherited.detach(), "r+b") if inherited else tempfile.TemporaryFile
        self._file: io.FileIO = opener(buffering=0)  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return Handover, (DupFd(self._file.fileno()),)

    def put(self, outcomes: Sequence[Outcome]) -> None:
        """What the disk has no room for stays in its outcome."""
        with suppress(OSError):
            for tensors in (outcome.tensors for outcome in outcomes):
                for name in [name for name, x in tensors.items() if x.nbytes >= _LARGE]:
                    disk = os.fstatvfs(self._file.fileno())
                    if disk.f_bavail * disk.f_frsize < tensors[name].nbytes + _SPARED:
                        return
                    written = _Written(self._file.seek(0, io.SEEK_END), tensors[name].shape, tensors[name].dtype)
                    rest = np.ravel(tensors[name]).view(np.uint8)
                    while rest.size:  # One call moves 2 GiB at most.
                        rest = rest[self._file.write(rest.data) :]
                    tensors[name] = written

    def take(self, outcomes: Sequence[Outcome]) -> None:
        for tensors in (outcome.tensors for outcome in outcomes):
            for name, written in [(name, x) for name, x in tensors.items() if isinstance(x, _Written)]:
                self._file.seek(written.start)
                tensors[name] = np.fromfile(self._file, written.dtype, math.prod(written.shape)).reshape(written.shape)

    def clear(self) -> None:
        if self._file.seek(0, io.SEEK_END):
            self._file.truncate(0)

    def close(self) -> None:
        self._file.close()
