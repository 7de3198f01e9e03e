"""The service's store of bundles that are on their way between hosts."""

from __future__ import annotations

import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from crossplace.kernels.errors import Refused
from crossplace.service.lab.parcels import Bundle

_GRACE = 30.0  # seconds between an upload and its task, or between a task's end and the download of its answer


class Transit:
    """Nothing here outlives the service, whose tasks die with it, so nothing is synced to disk."""

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self._folder = folder

    def path(self, digest: str) -> Path:
        return self._folder / digest

    @contextmanager
    def receiving(self, digest: str) -> Iterator[Callable[[bytes], None]]:
        self._folder.mkdir(parents=True, exist_ok=True)
        partial, found = self.path(f"{uuid.uuid4().hex}.partial"), hashlib.sha256()
        try:
            with partial.open("wb") as file:

                def write(chunk: bytes) -> None:
                    found.update(chunk)
                    file.write(chunk)

                yield write
            if found.hexdigest() != digest:
                raise Refused("digest", "is not the SHA-256 of what was sent.")
            partial.replace(self.path(digest))
        finally:
            partial.unlink(missing_ok=True)

    def put(self, digest: str, bundle: Bundle) -> None:
        with self.receiving(digest) as write:
            for chunk in bundle:
                write(chunk)

    def get(self, digest: str) -> bytearray:
        with self.path(digest).open("rb") as file:
            content = bytearray(os.fstat(file.fileno()).st_size)
            file.readinto(content)
        return content

    def tidy(self, in_use: Collection[str]) -> None:
        for path in self._folder.glob("?" * 64):
            with suppress(FileNotFoundError):
                if path.name in in_use:
                    os.utime(path)
                elif path.stat().st_mtime < time.time() - _GRACE:
                    path.unlink()
