"""Coverage targets: what each case of a sweep is there to cover."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from crossplace.kernels.choices import RANK, Key, axis_key
from crossplace.kernels.layouts import LAYOUTS

Options = Mapping[Key, Sequence[Any]]  # all that each choice ever offers; for a size, only its limits

EDGES = (0, 1, 7, 16, 31, 32, 33, 64, 127, 129, 255, 256, 257, 511, 513, 1023, 1024, 1025, 2049, 4095, 4097)
_LONGEST = 65537
_WORK = 300_000  # elements computed in an ordinary case


@dataclass(frozen=True)
class CoverageTarget:
    forced: Mapping[Key, Any] = field(default_factory=dict)
    background: str = "plain"
    preferred: Mapping[Key, Any] = field(default_factory=dict)  # these are taken where they are available
    elements: int = 200  # about what the other sizes multiply to
    work: int = _WORK
    every_order: bool = False
    unless_covered: bool = False  # by an earlier case
    again: bool = False  # follow it with the same shapes and other values, run twice


def coverage_targets(
    options: Options, together: Sequence[tuple[Key, Key]], quick: bool, rng: random.Random
) -> Iterator[CoverageTarget]:
    """`together` are the pairs of choices that some case makes both of. Small cases come first."""
    sizes = _of_kind(options, "size")
    yield CoverageTarget(again=True, every_order=True, elements=30)
    for pattern, key in itertools.product(_of_kind(options, "indices"), sizes):  # some rows used once, and some twice
        yield from (CoverageTarget({key: 12, pattern: "random"}, elements=4) for _ in range(0 if quick else 3))
    if quick:
        yield from _quick(options, sizes, rng)
        return
    yield from (CoverageTarget(background="varied", again=True, elements=30) for _ in range(3))
    for key in _of_kind(options, "rank", "attr", "relation", "indices", "frozen"):
        yield from (CoverageTarget({key: option}, every_order=key[0] == "frozen") for option in options[key])
    yield from _values(options)
    yield from _layouts(options)
    structure = set(_of_kind(options, "rank", "attr", "relation", "indices"))
    for first, second in (pair for pair in together if structure.issuperset(pair)):
        for a, b in itertools.product(options[first], options[second]):
            yield CoverageTarget({first: a, second: b}, "varied", elements=50, unless_covered=True)
    yield from (CoverageTarget(background="extreme") for _ in range(30))
    yield from _related_sizes(sizes, [pair for pair in together if set(sizes).issuperset(pair)])
    for key in sizes:
        yield from _edges(options, key)


def _of_kind(options: Options, *kinds: str) -> list[Key]:
    return [key for key in options if key[0] in kinds]


def _all_inputs(options: Options, family: str) -> dict[Key, Any]:
    return {key: family for key in _of_kind(options, "values") if "@" not in key[1]}


def _quick(options: Options, sizes: Sequence[Key], rng: random.Random) -> Iterator[CoverageTarget]:
    first = dict.fromkeys(_of_kind(options, "values")[:1])
    for family in ("large", "tiny", "ties", "large mean"):
        yield CoverageTarget(preferred=dict.fromkeys(first, family))
    yield CoverageTarget(preferred=dict.fromkeys(_of_kind(options, "layout"), "transposed"))
    yield from (
        CoverageTarget(background=background) for background in ("varied", "varied", "extreme", "extreme", "extreme")
    )
    for n in (0, 33, 257, 1025) if sizes else ():
        yield CoverageTarget({rng.choice(sizes): n}, elements=1)


def _values(options: Options) -> Iterator[CoverageTarget]:
    keys = _of_kind(options, "values")
    for key in keys:
        for family in options[key][1:]:
            # Higher cotangents enter linearly, as the first does.
            if key[1].count("@") < 2:
                yield CoverageTarget({key: family}, elements=400, every_order=key == keys[0])
    for family in dict.fromkeys(family for key in keys for family in options[key][1:]):
        yield CoverageTarget(background="varied", preferred=_all_inputs(options, family))
        if len(_all_inputs(options, family)) > 1:
            yield CoverageTarget(preferred=_all_inputs(options, family))


def _layouts(options: Options) -> Iterator[CoverageTarget]:
    keys, deep = _of_kind(options, "layout"), dict.fromkeys(_of_kind(options, "rank"), 4)
    for layout in LAYOUTS[1:5]:
        preferred = deep if layout == "channels_last" else {}
        yield CoverageTarget(background="varied", preferred=preferred | dict.fromkeys(keys, layout), every_order=True)
        for key in keys:
            higher = key[1].count("@") > 1
            if not higher or layout == "transposed":
                yield CoverageTarget({key: layout}, preferred=preferred, elements=50, every_order=higher)


def _related_sizes(sizes: Sequence[Key], pairs: Sequence[tuple[Key, Key]]) -> Iterator[CoverageTarget]:
    for n, background in itertools.product((1, 2, 3, 4, 8), ("plain", "varied", "varied")):
        yield CoverageTarget(background=background, preferred=dict.fromkeys(sizes, n))
    for first, second in pairs:
        for (m, n), background in (((5, 5), "varied"), ((32, 32), "plain"), ((33, 67), "varied")):
            yield CoverageTarget({first: m, second: n}, background, elements=1)
    for first, second in pairs[:3]:
        yield CoverageTarget({first: 259, second: 131}, elements=1, work=4 * _WORK)


def _edges(options: Options, key: Key) -> Iterator[CoverageTarget]:
    least, most = min(options[key]), max(options[key])
    if most < EDGES[-1]:
        yield from (CoverageTarget({key: n}, elements=1) for n in range(least, min(most, 16) + 1))
        return
    yield from (CoverageTarget({key: n}, elements=1) for n in EDGES if n >= least)
    if key == axis_key(1):  # so that the number of elements is at an edge too
        yield from (
            CoverageTarget({key: n}, preferred={RANK: 1}, elements=1) for n in (31, 32, 33, 255, 257, 1025, 4097)
        )
    for n, background in (
        (least, "varied"),
        (1, "varied"),
        (33, "extreme"),
        (257, "varied"),
        (1025, "extreme"),
        (4097, "varied"),
    ):
        yield CoverageTarget({key: n}, background, elements=1)
    # A fault in how blocks are joined may show only where they differ, or where terms share a sign.
    for family, n in (("positive", 4099), ("late outlier", 4099), ("large", 1031), ("large mean", 263), ("-inf", 1031)):
        yield CoverageTarget({key: n}, preferred=_all_inputs(options, family), elements=1)
    for pattern in _of_kind(options, "indices"):
        yield from (
            CoverageTarget({key: 4099, pattern: name}, elements=1) for name in ("distinct", "random", "all the same")
        )
    yield CoverageTarget({key: _LONGEST - 2}, "varied", elements=1)
    yield CoverageTarget(
        {key: _LONGEST}, preferred=dict.fromkeys(_of_kind(options, "indices"), "distinct"), elements=1, work=12 * _WORK
    )
