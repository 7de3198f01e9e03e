"""Coverage targets: what each case of a sweep is there to cover."""

from __future__ import annotations

import itertools
import random
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from crossplace.kernels.choices import COUNT, EMPTY_TENSORS, RANK, Key, axis_key
from crossplace.kernels.generate.case_spec import TracedCase
from crossplace.kernels.generate.gradients import order_needed
from crossplace.kernels.layouts import LAYOUTS, SHARING

Options = Mapping[Key, Sequence[Any]]  # all that each choice ever offers; for a size, only its limits
PlainChoices = Callable[[Mapping[Key, Any]], Collection[Key]]  # those of the plainest case with some forced

EDGES = (0, 1, 7, 16, 31, 32, 33, 64, 127, 129, 255, 256, 257, 511, 513, 1023, 1024, 1025, 2049, 4095, 4097)
_LONGEST = 65537
_PAST_FLOAT16 = 70001  # a sum of this many ones overflows it
_PAST_FLOAT32 = 2**24 + 2**22  # a running sum of ones stops at 2**24
_LEAST_NORMAL_FLOAT16 = 2.0**-14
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
    order: int = 3  # the highest that is worth running
    worth_running: Callable[[TracedCase], bool] = lambda traced_case: True
    otherwise: Sequence[Mapping[Key, Any]] = ()  # more to force, in turn, until a case is worth running


def coverage_targets(
    options: Options,
    together: Sequence[tuple[Key, Key]],
    plain: PlainChoices,
    dtype: str,
    quick: bool,
    rng: random.Random,
) -> Iterator[CoverageTarget]:
    """`together` are the pairs of choices that some case makes both of. Small cases come first."""
    sizes = _of_kind(options, "size")
    yield CoverageTarget(again=True, every_order=True, elements=30)
    for pattern, key in itertools.product(_of_kind(options, "indices"), sizes):  # some rows used once, and some twice
        if "random" in options[pattern] and not quick:
            yield from (CoverageTarget({key: 12, pattern: "random"}, elements=4) for _ in range(3))
    if quick:
        yield from _quick(options, sizes, rng)
        return
    yield from (CoverageTarget(background="varied", again=True, elements=30) for _ in range(3))
    for key in _of_kind(options, "rank", "attr", "relation", "indices", "frozen"):
        yield from (CoverageTarget({key: option}, every_order=key[0] == "frozen") for option in options[key])
    for key in _of_kind(options, "unused"):
        for option in options[key][1:]:
            yield CoverageTarget({key: option}, elements=30, every_order=True, order=order_needed(key))
    yield from _values(options)
    yield from _layouts(options)
    structure = set(_of_kind(options, "rank", "attr", "relation", "indices"))
    for first, second in (pair for pair in together if structure.issuperset(pair)):
        for a, b in itertools.product(options[first], options[second]):
            yield CoverageTarget({first: a, second: b}, "varied", elements=50, unless_covered=True)
    yield from (CoverageTarget(background="extreme") for _ in range(30))
    yield from _related_sizes(sizes, [pair for pair in together if set(sizes).issuperset(pair)])
    yield from _lists(options)
    for key in sizes:
        yield from _edges(options, key)
        if max(options[key]) >= _PAST_FLOAT16:
            yield from _long_masks(options, key)
            yield from _long_sums(options, key)
    if dtype == "float16":
        yield from _long_means(options)
    yield from _longest_in_plain_forms(options, plain)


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
    yield CoverageTarget(preferred={key: "broadcast_all" for key in _of_kind(options, "layout") if "@" in key[1]})
    for n in (0, 33, 257, 1025) if sizes else ():
        yield CoverageTarget({rng.choice(sizes): n}, elements=1)


def _values(options: Options) -> Iterator[CoverageTarget]:
    keys = _spread(_of_kind(options, "values"))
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
    first = [key for key in keys if key[1].count("@") < 2]
    higher = [key for key in keys if key not in first]
    for layout in LAYOUTS[1:]:
        preferred = deep if layout == "channels_last" or "_transposed" in layout else {}
        everywhere = preferred | dict.fromkeys(keys, layout)
        yield CoverageTarget(background="varied", preferred=everywhere, every_order=layout not in SHARING)
        for key in _spread([key for key in first if layout in options[key]]):
            yield CoverageTarget({key: layout}, preferred=preferred, elements=50, order=1)
        if higher and layout in SHARING:  # on the inputs too, it would leave nothing for the fault to show on
            yield CoverageTarget(preferred=dict.fromkeys(higher, layout), elements=50, every_order=True)
    yield from (CoverageTarget({key: "transposed"}, elements=50, every_order=True) for key in _spread(higher))
    for layout in ("transposed", "sliced", "offset"):  # a vectorised path is taken only for round sizes
        round_sizes = dict.fromkeys(_of_kind(options, "size"), 4) | dict.fromkeys(_of_kind(options, "size")[-1:], 64)
        round_sizes |= {axis_key(1): 64}
        yield CoverageTarget(preferred=round_sizes | dict.fromkeys(keys, layout), order=1)


def _spread(keys: Sequence[Key]) -> Sequence[Key]:
    """The tensors of a list are alike, so its first two and its last stand for all."""
    lists: dict[str, list[Key]] = {}
    for key in keys:
        lists.setdefault(re.sub(r"^([^@]*?)\d+", r"\1", key[1]), []).append(key)
    return [key for alike in lists.values() for key in dict.fromkeys([*alike[:2], alike[-1]])]


def _lists(options: Options) -> Iterator[CoverageTarget]:
    """Kernels take a list in launches of some dozens of tensors, and go wrong where one launch meets the next."""
    if COUNT not in options:
        return
    yield from (CoverageTarget({COUNT: n}, elements=12, order=1) for n in (1, 2, 3, 5, 9, 17, 33, 65))
    yield CoverageTarget({COUNT: 300}, elements=4, order=1)
    yield CoverageTarget({COUNT: 130}, "varied", elements=4, order=0)
    for option in options.get(EMPTY_TENSORS, ())[1:]:
        yield CoverageTarget({COUNT: 130, EMPTY_TENSORS: option}, elements=4, order=0)
        yield CoverageTarget({COUNT: 66, EMPTY_TENSORS: option}, elements=4, order=1)


def _long_masks(options: Options, size: Key) -> Iterator[CoverageTarget]:
    """A blockwise kernel must come through whole blocks that are masked, at the start or at the end."""
    for key in _of_kind(options, "values"):
        for family, n in (("left padding", 2053), ("lowest left padding", 1031), ("right padding", 521)):
            if family in options[key]:
                along_it = partial(_has_an_axis, key[1], n)
                yield CoverageTarget({size: n, key: family}, elements=1, order=1, worth_running=along_it)


def _has_an_axis(name: str, length: int, traced_case: TracedCase) -> bool:
    return max(traced_case.traced.arguments[name].shape, default=0) >= length


def _long_sums(options: Options, size: Key) -> Iterator[CoverageTarget]:
    """Random signs cancel. Terms that are equal or share a sign take a sum past what a narrow accumulator holds."""
    same_rows = dict.fromkeys(_of_kind(options, "indices"), "all the same")

    def target(n: int, *families: str, **fields: Any) -> CoverageTarget:
        offered = {key: [name for name in families if name in options[key]] for key in _of_kind(options, "values")}
        preferred = same_rows | {key: names[0] for key, names in offered.items() if names}
        usual = CoverageTarget({size: n}, "plain", preferred, 1, order=1, worth_running=partial(_sums, n))
        return replace(usual, **fields)

    # Some ops sum only with certain shapes, as `add` does in the gradient of an input that was broadcast.
    relations = [{key: option} for key in _of_kind(options, "relation") for option in options[key][1:]]
    relations += [{key: True} for key in _of_kind(options, "attr") if RANK in options and options[key][-1] is True]
    rarer = relations if size == axis_key(1) or RANK not in options else []
    yield target(4099, "constant", "positive", otherwise=rarer)
    if rarer and size == axis_key(1):
        yield target(4099, "constant", "positive", otherwise=rarer[::-1])
    yield target(4099, "large constant", "constant", "positive")
    yield target(_PAST_FLOAT16, "positive", work=2 * _WORK, worth_running=partial(_sums_in_16_bits, _PAST_FLOAT16))
    yield target(_PAST_FLOAT16, "constant", "positive", work=2 * _WORK, otherwise=rarer)
    if size == axis_key(1) and max(options[size]) >= _PAST_FLOAT32:
        yield target(_PAST_FLOAT32, "constant", order=0, work=_PAST_FLOAT32 // 4, worth_running=_is_one_float32_sum)


def _long_means(options: Options) -> Iterator[CoverageTarget]:
    """A mean's gradient is divided by a count that float16 cannot hold. Flushing would explain a small one's loss."""
    flags = {key: True for key in _of_kind(options, "relation") if options[key][-1] is True}  # such as a global pool
    other_seeds: list[Mapping[Key, Any]] = [{}] * 5
    usual = CoverageTarget(preferred=flags, elements=1, order=1, worth_running=_spreads_a_large_cotangent)
    for size in (key for key in _of_kind(options, "size") if max(options[key]) >= _PAST_FLOAT16):
        yield replace(usual, forced={size: _PAST_FLOAT16, ("values", "out@cot"): "moderate"}, otherwise=other_seeds)


def _spreads_a_large_cotangent(traced_case: TracedCase) -> bool:
    cotangent = traced_case.traced.arguments.get("out@cot")
    if cotangent is None or not 0 < cotangent.size < 16 or traced_case.longest_sum < _PAST_FLOAT16:
        return False
    return bool(abs(traced_case.case().arrays()["out@cot"]).max() > _PAST_FLOAT16 * _LEAST_NORMAL_FLOAT16)


def _sums(terms: int, traced_case: TracedCase) -> bool:
    return traced_case.longest_sum >= terms


def _sums_in_16_bits(terms: int, traced_case: TracedCase) -> bool:
    dtype = traced_case.spec.dtype
    return dtype.kind == "f" and dtype != dtype.working and traced_case.longest_sum >= terms


def _is_one_float32_sum(traced_case: TracedCase) -> bool:
    """So long a case is affordable only where little else is computed."""
    small_results = all(node.size < 16 for node in traced_case.traced.results.values())
    return traced_case.spec.dtype == "float32" and small_results and traced_case.longest_sum >= _PAST_FLOAT32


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
        yield from (CoverageTarget({key: n}, elements=1, order=1) for n in (32, 33, 65, 129, 257) if least <= n <= most)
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
        names = ("distinct", "random", "all the same", "left padding", "one long part")
        yield from (
            CoverageTarget({key: 4099, pattern: name}, elements=1) for name in names if name in options[pattern]
        )
    yield CoverageTarget({key: _LONGEST - 2}, "varied", elements=1)
    yield _longest(options, key)


def _longest(options: Options, size: Key) -> CoverageTarget:
    distinct = dict.fromkeys(_of_kind(options, "indices"), "distinct")
    return CoverageTarget({size: _LONGEST}, preferred=distinct, elements=1, work=12 * _WORK)


def _longest_in_plain_forms(options: Options, plain: PlainChoices) -> Iterator[CoverageTarget]:
    """A size that only some forms of an op have is tried in any one of them, which a kernel may decline."""
    usual = plain({})
    for relation in (key for key in usual if key[0] == "relation" and key in options and RANK not in options):
        for option in options[relation][1:]:
            for size in (key for key in plain({relation: option}) if key[0] == "size" and key not in usual):
                if max(options.get(size, [0])) >= _LONGEST:
                    yield replace(_longest(options, size), forced={size: _LONGEST, relation: option}, order=1)
