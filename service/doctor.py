"""What works on this machine, what is missing, and how to get it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic import BaseModel

from crossplace.kernels.catalogue import Catalogue
from crossplace.kernels.errors import Refused
from crossplace.service.check.run import run_check
from crossplace.service.config import Limits
from crossplace.service.schemas.report import Result, Verdict, worst_of
from crossplace.workers.native import sources
from crossplace.workers.native.build import find_compiler
from crossplace.workers.place import PlaceDescription, Unavailable
from crossplace.workers.process.pool import Places

_SHAPES = {"image": [3, 2, 6, 6], "filter": [4, 2, 3, 3], "w1": [16, 8], "b1": [8], "w2": [8, 5], "b2": [5]}
NETWORK = {
    "inputs": {name: {"shape": shape, "low": -0.5, "high": 0.5} for name, shape in _SHAPES.items()}
    | {"label": [[4], [0], [2]]},
    "program": [
        {"op": "conv2d", "in": ["image", "filter"], "out": ["features"]},
        {"op": "gelu", "in": ["features"], "out": ["active"]},
        {"op": "avg_pool2d", "in": ["active"], "out": ["pooled"], "attrs": {"kernel_size": [2, 2]}},
        {"op": "flatten", "in": ["pooled"], "out": ["flat"]},
        {"op": "linear", "in": ["flat", "w1", "b1"], "out": ["hidden"]},
        {"op": "tanh", "in": ["hidden"], "out": ["squashed"]},
        {"op": "linear", "in": ["squashed", "w2", "b2"], "out": ["logits"]},
        {"op": "softmax_with_cross_entropy", "in": ["logits", "label"], "out": ["losses"]},
        {"op": "mean", "in": ["losses"], "out": ["loss"]},
    ],
    "fetch": ["loss"],
    "order": 1,
}


class PlaceHealth(BaseModel):
    place: str
    verdict: Verdict  # skipped if it is absent
    emulated: bool = False
    checked: str = ""  # what was run
    notes: list[str] = []  # what did not pass, or why it is absent and how to get it
    ran: dict[str, str] = {}


class CompilerHealth(BaseModel):
    language: str
    available: bool
    detail: str  # the version, or how to get one


class Health(BaseModel):
    verdict: Verdict
    places: list[PlaceHealth]
    compilers: list[CompilerHealth]


def examine(pool: Places, names: Sequence[str]) -> Health:
    with ThreadPoolExecutor(4) as threads:
        places = list(threads.map(lambda name: _examine(pool, name), names))
    compilers = [_compiler(language) for language in dict.fromkeys(sources.LANGUAGES.values())]
    return Health(verdict=worst_of(place.verdict for place in places), places=places, compilers=compilers)


def _compiler(language: sources.Language) -> CompilerHealth:
    try:
        return CompilerHealth(language=language.name, available=True, detail=find_compiler(language).version)
    except Unavailable as absence:
        return CompilerHealth(language=language.name, available=False, detail=str(absence))


def _examine(pool: Places, name: str) -> PlaceHealth:
    description = pool.describe(name)
    if not description.available:
        return PlaceHealth(place=name, verdict="error" if description.broken else "skipped", notes=[description.reason])
    if description.ops == {}:
        return PlaceHealth(place=name, verdict="skipped", notes=["no function in it is named after an op"])
    verdicts: list[Verdict] = []
    notes: dict[tuple[str, str | None], str] = {}  # one for each subject and cause
    for subject, job in _jobs(description, pool.catalogue):
        try:
            checked = run_check(job | {"places": [name]}, pool, Limits())
        except Refused as refusal:
            notes[subject, None] = f"{subject}: skipped: {refusal}"
            continue
        for result in checked.result.results:
            verdicts.append(result.verdict)
            if result.verdict != "pass":
                notes.setdefault((subject, result.cause), _note(subject, result))
    examples = ", ".join(description.ops or ())
    return PlaceHealth(
        place=name,
        verdict=worst_of(verdicts),
        emulated=description.emulated,
        checked="a small network, forward and backward" if not description.users_code else f"examples of {examples}",
        notes=list(notes.values()),
        ran=description.ran,
    )


def _jobs(description: PlaceDescription, catalogue: Catalogue) -> Iterator[tuple[str, dict[str, Any]]]:
    """A kernel file runs no programs, so it gets the examples of its ops."""
    if not description.users_code:
        yield "network", NETWORK | {"dtype": _usual(description.dtypes)}
        return
    for op, order in (description.ops or {}).items():
        try:
            dtypes = [dtype for dtype in description.dtypes if dtype in catalogue.find(op).dtypes]
        except Refused:
            dtypes = list(description.dtypes)
        dtype = _usual(dtypes)
        yield op, {"op": op, "dtype": dtype, "order": 0 if dtype.startswith("int") else order}


def _usual(dtypes: Sequence[str]) -> str:
    return "float32" if "float32" in dtypes or not dtypes else dtypes[0]


def _note(subject: str, result: Result) -> str:
    return f"{subject}, {result.tensor}: {result.verdict}: {result.detail}"
