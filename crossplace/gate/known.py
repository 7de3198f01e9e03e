"""The file of accepted findings."""

from __future__ import annotations

import itertools
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, StringConstraints, ValidationError

from crossplace.gate.checks import Where
from crossplace.kernels.catalogue import find_op, is_built_in
from crossplace.kernels.errors import Refused, within
from crossplace.service.schemas.job import Caseless, DTypeName, Name, Order, StrictModel
from crossplace.service.schemas.parsing import NotAnObject, parse_json

Word = Annotated[Name, Caseless]


class KnownKey(NamedTuple):
    where: Where
    verdict: str
    cause: str | None

    @staticmethod
    def of(where: Where, verdict: str, cause: str | None) -> KnownKey:
        op = find_op(where.op).name if is_built_in(where.op) else where.op.lower()
        return KnownKey(where._replace(op=op, place=where.place.lower()), verdict, cause)


Known = dict[KnownKey, str]  # each with its reason


class _KnownEntry(StrictModel):
    op: Word
    place: Word
    job: str | None = None
    dtypes: Annotated[list[DTypeName], Field(min_length=1)]
    orders: Annotated[list[Order], Field(min_length=1)]
    verdict: Annotated[Literal["warn", "fail", "error"], Caseless]
    cause: Word | None
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _KnownFile(StrictModel):
    known: list[_KnownEntry]


def read(path: Path) -> Known:
    with within(str(path)):
        try:
            entries = _KnownFile.model_validate(parse_json(path.read_bytes())).known
        except OSError as error:
            fix = " --update-known makes it." * isinstance(error, FileNotFoundError)
            raise Refused("", f"cannot be read: {error.strerror}.{fix}") from None
        except ValidationError as error:
            problem = error.errors()[0]
            raise Refused("", f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}.") from None
        except NotAnObject:
            raise Refused("", 'must be an object: {"known": [...]}.') from None
    return {
        KnownKey.of(Where(entry.op, entry.place, dtype, order, entry.job), entry.verdict, entry.cause): entry.reason
        for entry in entries
        for dtype, order in itertools.product(entry.dtypes, entry.orders)
    }


def write(path: Path, known: Mapping[KnownKey, str]) -> None:
    """Write one entry to a line, in a fixed order, for readable diffs. A failed write leaves the old file."""
    lines = sorted(json.dumps(entry, ensure_ascii=False) for entry in _entries(known))
    path = path.resolve()
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.write_text('{"known": [' + ",".join(f"\n  {line}" for line in lines) + "\n]}\n", "utf-8", "replace")
        if path.exists():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise Refused(str(path), f"cannot be written: {error.strerror}.") from None


def _entries(known: Mapping[KnownKey, str]) -> Iterator[dict[str, Any]]:
    """Dtypes share an entry only where they have the same orders, so that none accepts more than was seen."""
    orders: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for (where, verdict, cause), reason in known.items():
        orders[where.op, where.place, where.job, verdict, cause, reason, where.dtype].append(where.order)
    dtypes: dict[tuple[Any, ...], list[str]] = defaultdict(list)
    for (*rest, dtype), found in orders.items():
        dtypes[*rest, tuple(sorted(found))].append(dtype)
    for (op, place, job, verdict, cause, reason, numbers), names in dtypes.items():
        entry = {"op": op, "place": place} | ({"job": job} if job else {})
        yield entry | {"dtypes": sorted(names), "orders": numbers, "verdict": verdict, "cause": cause, "reason": reason}
