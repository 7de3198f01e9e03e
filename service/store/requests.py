"""Requests as they were posted. Their large parts are files beside the tensors, so each is kept once and pruned."""

from __future__ import annotations

import base64
import hashlib
import io
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, select

from crossplace.service.schemas.tensors import npy_bytes
from crossplace.service.store.blobs import Blobs
from crossplace.service.store.tables import request_parts, requests, runs

_LARGE = 2**16  # bytes
_NPY = re.compile(rb"(k05VTVBZ[A-Za-z0-9+/]*={0,2})")  # the start is that of every .npy file, in base64


class Part(NamedTuple):
    position: int  # where it goes in what is left of the body
    digest: str
    encoded: bool  # the body has the file in base64; otherwise it has the bytes of the file's array


class SplitRequest(NamedTuple):
    rest: bytes
    parts: list[Part]

    def joined(self, blobs: Blobs) -> bytes | None:
        """Give the body, or None if a part has been pruned."""
        pieces, start = [], 0
        for part in self.parts:
            try:
                content = blobs.path(part.digest).read_bytes()
            except FileNotFoundError:
                return None
            piece = base64.b64encode(content) if part.encoded else np.load(io.BytesIO(content)).tobytes()
            pieces += [self.rest[start : part.position], piece]
            start = part.position
        return b"".join([*pieces, self.rest[start:]])

    def rows(self) -> list[dict[str, Any]]:
        return [{"number": number, **part._asdict()} for number, part in enumerate(self.parts)]


def split(body: bytes, blobs: Blobs | None) -> SplitRequest:
    """Take the large parts out of a body, and write them to `blobs` if that is given."""
    rest, parts = bytearray(), []
    for piece in _NPY.split(body) if len(body) >= _LARGE else [body]:
        if len(piece) < _LARGE:
            rest += piece
            continue
        file = _decoded(piece)
        content = file or npy_bytes(np.frombuffer(piece, np.uint8))
        digest = blobs.put_file(content).digest if blobs else hashlib.sha256(content).hexdigest()
        parts.append(Part(len(rest), digest, file is not None))
    return SplitRequest(bytes(rest), parts)


def _decoded(piece: bytes) -> bytes | None:
    """A posted .npy file is kept as it is, so it is usually the very file that holds the job's input."""
    with suppress(ValueError):
        if _NPY.fullmatch(piece) and base64.b64encode(file := base64.b64decode(piece)) == piece:
            return file
    return None


def read(db: Connection, run_id: str, *conditions: Any) -> SplitRequest | None:
    query = select(requests.c.run, requests.c.body).join_from(requests, runs).where(runs.c.id == run_id, *conditions)
    if (row := db.execute(query).first()) is None:
        return None
    parts = select(*(request_parts.c[name] for name in Part._fields)).where(request_parts.c.run == row.run)
    return SplitRequest(row.body, [Part(*part) for part in db.execute(parts.order_by(request_parts.c.number))])
