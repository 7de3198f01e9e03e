"""Tensors as `.npy` files named by their SHA-256, so that equal ones are kept once. A job's small ones share a file."""

from __future__ import annotations

import hashlib
import itertools
import os
import uuid
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from crossplace.service.schemas.tensors import npy_bytes
from crossplace.service.store.disk import Disk

_SMALL = 2**16  # bytes; syncing such a tensor to the disk takes longer than writing it


class Blob(NamedTuple):
    digest: str
    size: int
    start: int | None = None  # in a file that it shares


class StoredTensor(NamedTuple):
    path: Path
    size: int
    start: int | None

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start or 0)
            return file.read(self.size)


class Blobs:
    def __init__(self, folder: Path, disk: Disk) -> None:
        self._folder, self._disk = folder, disk
        self._folder.mkdir(parents=True, exist_ok=True)

    def path(self, digest: str) -> Path:
        return self._folder / digest[:2] / f"{digest}.npy"

    def files(self) -> Iterator[Path]:
        """List the files, with any that a crash left half written."""
        return (path for path in self._folder.glob("??/*") if path.suffix in (".npy", ".partial"))

    def put(self, array: NDArray[Any]) -> Blob:
        return self.put_file(npy_bytes(array))

    def put_all(self, arrays: Collection[NDArray[Any]]) -> list[Blob]:
        """The small ones lie one after another in one file, equal ones once."""
        contents = [npy_bytes(x) if x.nbytes < _SMALL else b"" for x in arrays]
        distinct = dict.fromkeys(filter(None, contents))
        starts = dict(zip(distinct, itertools.accumulate(map(len, distinct), initial=0)))
        digest = self.put_file(b"".join(distinct)).digest if distinct else ""
        return [Blob(digest, len(own), starts[own]) if own else self.put(x) for x, own in zip(arrays, contents)]

    def put_file(self, content: bytes) -> Blob:
        digest = hashlib.sha256(content).hexdigest()
        try:
            os.utime(self.path(digest))  # so that a prune under way spares it
        except FileNotFoundError:
            self._disk.check_room(len(content))
            _write_whole(self.path(digest), content)
        return Blob(digest, len(content))


def _write_whole(path: Path, content: bytes) -> None:
    """A file under its final name is complete, whenever the service or the machine stops."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
