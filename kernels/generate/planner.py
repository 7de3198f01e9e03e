"""Which cases a sweep runs: every option of every choice, every pair of attributes, and the sizes at tile edges."""

from __future__ import annotations

import itertools
import math
import random
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from crossplace.kernels.choices import Choice, Choices, Key, axis_key
from crossplace.kernels.combinations import Combination
from crossplace.kernels.declare import Op
from crossplace.kernels.errors import Refused
from crossplace.kernels.generate.case_spec import CaseSpec, TracedCase, outline
from crossplace.kernels.generate.targets import CoverageTarget, coverage_targets
from crossplace.kernels.program import Mode

_STRUCTURE = ("rank", "attr", "relation", "indices")
# How often a choice that the target does not force leaves its plainest option.
_BACKGROUNDS: dict[str, Mapping[str, float]] = {
    "plain": {"indices": 1},
    "varied": {"attr": 1, "relation": 0.7, "indices": 1},
    "extreme": {"attr": 1, "relation": 0.7, "indices": 1, "values": 0.3, "layout": 0.25, "frozen": 0.2, "unused": 0.1},
}
_FEW = (2, 2, 3, 5)  # tensors in a list
_TRIES = 160
_SAFE_TO_TRACE = 1100  # the longest axis for which a formula may build a square NumPy array


@dataclass(frozen=True)
class Effort:
    rounds: int  # of the whole plan, each with other seeds
    work: float  # for one case, as a multiple of what its target allows
    nodes: int  # if the highest order has k times as many primitives, every k-th case runs at it


EFFORTS = {"quick": Effort(1, 0.5, 10**6), "normal": Effort(1, 1, 80), "deep": Effort(4, 4, 10**6)}


class Planner:
    def __init__(
        self,
        op: Op,
        dtype: str,
        order: int,
        attributes: Collection[str] | None,
        effort: str,
        seed: int,
        inputs: range | None = None,
        limit_passed: Callable[[TracedCase], str] = lambda traced_case: "",
        mode: Mode = "reverse",
    ) -> None:
        """Attributes outside `attributes` keep their defaults, and the number of inputs stays within `inputs`.

        Raises Refused if the op has no valid case.
        """
        self._inputs, self._limit_passed = inputs, limit_passed
        self.left_out: Counter[str] = Counter()  # the cases that no smaller sizes could bring within each limit
        job, tensors = Combination.named(dtype)
        self._blank, self._attributes, self._effort = (
            CaseSpec(op, job, order, tensor_dtypes=tensors, mode=mode),
            attributes,
            effort,
        )
        self._random = random.Random(f"{seed}:{op.name}")  # dtypes share their shapes, and so their traces
        self._options: dict[Key, dict[Any, None]] = {}
        self._offered: dict[tuple[Key, Key], None] = {}
        for _ in range(150):
            if self._is_taken(c := self._outline({}, "extreme", self._blank)):
                self._note(c.offered)
        usual = self._usual()
        self._note(usual.choices)
        first = len(TracedCase(usual.spec.but(order=min(order, 1))).traced.nodes)
        self._growth = [len(TracedCase(usual.spec.but(order=k)).traced.nodes) / first for k in range(order + 1)]
        self._stride = math.ceil(len(usual.traced.nodes) / EFFORTS[effort].nodes)
        self._covered: set[tuple[tuple[Key, Any], ...]] = set()

    def traced_cases(self, settings: Mapping[Key, Any] = {}) -> Iterator[TracedCase]:
        """Every case has these `settings`, where it makes those choices."""
        # An opaque op's gradients are found by differences, in hundreds of runs each.
        costly = self._blank.op.opaque is not None
        for _ in range(EFFORTS[self._effort].rounds):
            self._covered.clear()
            options = {key: list(found) for key, found in self._options.items()}
            quick = self._effort == "quick" or costly
            wanted = coverage_targets(options, list(self._offered), self._plain, self._blank.dtype, quick, self._random)
            for number, target in enumerate(_under(settings, wanted)):
                if target.unless_covered and tuple(sorted(target.forced.items(), key=_by_key)) in self._covered:
                    continue
                order = (
                    self._blank.order if target.every_order or number % self._stride == 0 else min(self._blank.order, 1)
                )
                variants = (replace(target, forced={**target.forced, **more}) for more in ({}, *target.otherwise))
                if traced_case := next(
                    filter(None, (self._draw(each, min(order, each.order)) for each in variants)), None
                ):
                    made = sorted((i for i in traced_case.spec.decisions.items() if i[0][0] in _STRUCTURE), key=_by_key)
                    self._covered.update(itertools.combinations(made, 2))
                    yield traced_case
                    if target.again:
                        yield TracedCase(traced_case.spec.but(seed=traced_case.spec.seed + 1, twice=True))

    def _usual(self) -> TracedCase:
        last = Refused("op", f"its kernel takes too few or too many inputs for {self._blank.op.name}")
        for attempt in range(_TRIES):
            c = self._outline({}, "varied" if attempt else "plain", self._blank)
            try:
                if self._is_taken(c):
                    least = {key: choice.plainest for key, choice in c.offered.items() if key[0] == "size"}
                    return TracedCase(self._blank.but(c.decisions | (least if attempt % 4 == 3 else {})))
            except Refused as refusal:
                last = refusal
        raise last

    def _plain(self, forced: Mapping[Key, Any]) -> Collection[Key]:
        return self._outline(forced, "plain", self._blank).offered

    def _is_taken(self, c: Choices) -> bool:
        return self._inputs is None or len(c.shapes) in self._inputs

    def _note(self, choices: Mapping[Key, Choice]) -> None:
        free = {key: choice for key, choice in choices.items() if self._free(choice)}
        for key, choice in free.items():
            offered = (choice.options[0], choice.options[-1]) if choice.kind in ("size", "count") else choice.options
            self._options.setdefault(key, {}).update(dict.fromkeys(offered))
        self._offered.update(dict.fromkeys(itertools.combinations(sorted(free), 2)))

    def _free(self, choice: Choice) -> bool:
        return choice.kind != "attr" or self._attributes is None or choice.name in self._attributes

    def _decide(self, background: str, choice: Choice) -> Any:
        if choice.kind == "size":
            return 2
        if choice.kind == "count":
            return self._random.choice(_FEW)
        if choice.kind == "rank":  # one axis hides faults of rows and of layout
            several = [rank for rank in choice.options if rank > 1 + (background == "plain" and self._coin(0.5))]
            wanted = several and (background == "plain" or self._coin(0.6))
            return self._random.choice(several if wanted else choice.options)
        if self._free(choice) and self._coin(_BACKGROUNDS[background].get(choice.kind, 0)):
            return self._random.choice(choice.options)
        return choice.plainest

    def _coin(self, chance: float) -> bool:
        return self._random.random() < chance

    def _outline(self, forced: Mapping[Key, Any], background: str, spec: CaseSpec) -> Choices:
        return outline(spec.but(forced), partial(self._decide, background))

    def _structure(self, target: CoverageTarget, spec: CaseSpec) -> dict[Key, Any] | None:
        """Make the other choices so that all of the target's are available."""
        needed = [(key, value) for key, value in target.forced.items() if "@" not in key[1] and key[0] != "unused"]
        given = {**target.preferred, **target.forced}

        def meets(c: Choices) -> bool:
            return self._is_taken(c) and all(key in c.made and c.made[key][1] == value for key, value in needed)

        for attempt in range(_TRIES // 8 if target.unless_covered else _TRIES):  # many pairs cannot meet
            background = "varied" if target.background == "plain" and attempt > 3 else target.background
            if not meets(c := self._outline(given, background, spec)):
                continue
            if background != target.background:  # the target wants nothing varied but what it takes to reach it
                for key, choice in c.offered.items():
                    if key[0] in ("attr", "relation") and key not in given and key in c.made:
                        plainer = self._outline(c.decisions | given | {key: choice.plainest}, "plain", spec)
                        c = plainer if meets(plainer) else c
            return c.decisions
        return None

    def _draw(self, target: CoverageTarget, order: int) -> TracedCase | None:
        spec = self._blank.but(seed=self._random.getrandbits(32), order=order)
        decisions = self._structure(target, spec)
        if decisions is None:
            return None
        spare = [
            key for key in decisions if key[0] == "size" and key not in target.forced and key not in target.preferred
        ]
        top = max(3, round(1.6 * target.elements ** (1 / max(len(spare), 1))))
        for key in spare:
            decisions[key] = 1 if target.background == "extreme" and self._coin(0.15) else self._random.randint(2, top)
        try:
            found = self._fitted(spec.but({**target.preferred, **target.forced, **decisions}), spare, target)
            return self._within_limits(found, spare) if found and target.worth_running(found) else None
        except Refused:
            return None

    def _within_limits(self, traced_case: TracedCase, spare: list[Key]) -> TracedCase | None:
        while limit := self._limit_passed(traced_case):
            made = traced_case.spec.decisions
            long = [key for key in spare if key in made and made[key] > traced_case.choices[key].plainest]
            if not long:
                self.left_out[limit] += 1
                return None
            key = max(long, key=made.__getitem__)
            traced_case = TracedCase(traced_case.spec.but({key: made[key] // 2}))
        return traced_case

    def _fitted(self, spec: CaseSpec, spare: list[Key], target: CoverageTarget) -> TracedCase | None:
        """Fit the target's limit on work: lower the other sizes down to 2, then the order, then the sizes again."""
        allowed, background = target.work * EFFORTS[self._effort].work, partial(self._decide, target.background)
        self._random.shuffle(spare)
        spare.sort(key=lambda key: key == axis_key(1))
        longest = max((n for key, n in spec.decisions.items() if key[0] == "size"), default=0)
        if longest > _SAFE_TO_TRACE and spec.op.source and _estimated_work(spec, spare) > 8 * allowed:
            return None
        if longest < 1000:
            traced_case = TracedCase(spec, background)
            if traced_case.work <= allowed:
                return traced_case
        while True:
            low = TracedCase(spec.but(order=min(spec.order, 1)))
            large = [key for key in spare if spec.decisions[key] > 2]
            if large and low.work * self._growth[spec.order] > allowed:
                spec = spec.but({key: max(2, spec.decisions[key] * 2 // 3) for key in large})
            elif low.work > allowed and (long := [key for key in spare if spec.decisions[key] > 1]):
                spec = spec.but({long[0]: 1})
            elif low.work > 8 * allowed:
                return None
            else:
                fitting = [k for k in range(spec.order + 1) if k <= 1 or low.work * self._growth[k] <= allowed]
                return TracedCase(spec.but(order=fitting[-1]), background)


def _under(settings: Mapping[Key, Any], targets: Iterable[CoverageTarget]) -> Iterator[CoverageTarget]:
    for target in targets:
        if all(target.forced.get(key, value) == value for key, value in settings.items()):
            yield replace(target, preferred={**target.preferred, **settings})


def _estimated_work(spec: CaseSpec, spare: list[Key]) -> float:
    """Extrapolate from two short cases. A user's formula may build a mask of length², which tracing would allocate."""
    sizes = {key: n for key, n in spec.decisions.items() if key[0] == "size" and n > _SAFE_TO_TRACE}
    least = spec.but(dict.fromkeys(spare, 1), order=0)
    short, long = (TracedCase(least.but(dict.fromkeys(sizes, n))).work + 1 for n in (128, 256))
    return float(long * (max(sizes.values()) / 256) ** math.log2(long / short))


def _by_key(item: tuple[Key, Any]) -> Key:
    return item[0]
