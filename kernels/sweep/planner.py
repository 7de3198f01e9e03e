"""Which cases a sweep runs: every option of every choice, every pair of attributes, and the sizes at tile edges."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from crossplace.kernels.declare import Op
from crossplace.kernels.errors import Refused
from crossplace.kernels.sweep.aims import Aim, aims
from crossplace.kernels.sweep.choices import Choice, Choices, Key, axis_key
from crossplace.kernels.sweep.recipes import Recipe, Sketch, outline

_STRUCTURE = ("rank", "attr", "relation", "indices")
# How often a choice that is not aimed at leaves its plainest option.
_BACKGROUNDS: dict[str, Mapping[str, float]] = {
    "plain": {"indices": 1},
    "varied": {"attr": 1, "relation": 0.7, "indices": 1},
    "wild": {"attr": 1, "relation": 0.7, "indices": 1, "values": 0.3, "layout": 0.25, "frozen": 0.2},
}
_TRIES = 160


@dataclass(frozen=True)
class Effort:
    rounds: int  # of the whole plan, each with other seeds
    work: float  # for one case, as a multiple of what its aim allows
    nodes: int  # if the highest order has k times as many primitives, every k-th case runs at it


EFFORTS = {"quick": Effort(1, 0.5, 10**6), "normal": Effort(1, 1, 80), "deep": Effort(4, 4, 10**6)}


class Planner:
    def __init__(
        self, op: Op, dtype: str, order: int, attributes: Collection[str] | None, effort: str, seed: int
    ) -> None:
        """Attributes outside `attributes` keep their defaults. Raises Refused if the op has no valid case."""
        self._blank, self._attributes, self._effort = Recipe(op, dtype, order), attributes, effort
        self._random = random.Random(f"{seed}:{op.name}")  # dtypes share their shapes, and so their traces
        self._options: dict[Key, dict[Any, None]] = {}
        self._offered: dict[tuple[Key, Key], None] = {}
        for _ in range(150):
            self._note(self._outline({}, "wild", self._blank).offered)
        usual = self._usual()
        self._note(usual.choices)
        first = len(Sketch(usual.recipe.but(order=min(order, 1))).ladder.nodes)
        self._growth = [len(Sketch(usual.recipe.but(order=k)).ladder.nodes) / first for k in range(order + 1)]
        self._stride = math.ceil(len(usual.ladder.nodes) / EFFORTS[effort].nodes)
        self._covered: set[tuple[tuple[Key, Any], ...]] = set()

    def sketches(self) -> Iterator[Sketch]:
        dear = self._blank.op.bare is not None  # its gradients are found by differences, in hundreds of runs each
        for _ in range(EFFORTS[self._effort].rounds):
            self._covered.clear()
            options = {key: list(found) for key, found in self._options.items()}
            wanted = aims(options, list(self._offered), self._effort == "quick" or dear, self._random)
            for number, aim in enumerate(wanted):
                if aim.unless_covered and tuple(sorted(aim.forced.items(), key=_by_key)) in self._covered:
                    continue
                order = (
                    self._blank.order if aim.every_order or number % self._stride == 0 else min(self._blank.order, 1)
                )
                if sketch := self._draw(aim, order):
                    made = sorted((i for i in sketch.recipe.decisions.items() if i[0][0] in _STRUCTURE), key=_by_key)
                    self._covered.update(itertools.combinations(made, 2))
                    yield sketch
                    if aim.again:
                        yield Sketch(sketch.recipe.but(seed=sketch.recipe.seed + 1, twice=True))

    def _usual(self) -> Sketch:
        for attempt in range(_TRIES):
            decisions = self._outline({}, "varied" if attempt else "plain", self._blank).decisions
            try:
                return Sketch(self._blank.but(decisions))
            except Refused as refusal:
                last = refusal
        raise last

    def _note(self, choices: Mapping[Key, Choice]) -> None:
        free = {key: choice for key, choice in choices.items() if self._free(choice)}
        for key, choice in free.items():
            offered = (choice.options[0], choice.options[-1]) if choice.kind == "size" else choice.options
            self._options.setdefault(key, {}).update(dict.fromkeys(offered))
        self._offered.update(dict.fromkeys(itertools.combinations(sorted(free), 2)))

    def _free(self, choice: Choice) -> bool:
        return choice.kind != "attr" or self._attributes is None or choice.name in self._attributes

    def _decide(self, background: str, choice: Choice) -> Any:
        if choice.kind == "size":
            return 2
        if choice.kind == "rank":  # one axis hides faults of rows and of layout
            several = [rank for rank in choice.options if rank > 1 + (background == "plain" and self._coin(0.5))]
            wanted = several and (background == "plain" or self._coin(0.6))
            return self._random.choice(several if wanted else choice.options)
        if self._free(choice) and self._coin(_BACKGROUNDS[background].get(choice.kind, 0)):
            return self._random.choice(choice.options)
        return choice.plainest

    def _coin(self, chance: float) -> bool:
        return self._random.random() < chance

    def _outline(self, forced: Mapping[Key, Any], background: str, recipe: Recipe) -> Choices:
        return outline(recipe.but(forced), partial(self._decide, background))

    def _structure(self, aim: Aim, recipe: Recipe) -> dict[Key, Any] | None:
        """Some background under which the aim's choices are all on offer."""
        needed = [(key, value) for key, value in aim.forced.items() if "@" not in key[1]]
        for attempt in range(_TRIES // 8 if aim.unless_covered else _TRIES):  # many pairs cannot meet
            background = "varied" if aim.background == "plain" and attempt > 3 else aim.background
            made = self._outline({**aim.hoped, **aim.forced}, background, recipe).decisions
            if all(key in made and made[key] == value for key, value in needed):
                return made
        return None

    def _draw(self, aim: Aim, order: int) -> Sketch | None:
        recipe = self._blank.but(seed=self._random.getrandbits(32), order=order)
        decisions = self._structure(aim, recipe)
        if decisions is None:
            return None
        spare = [key for key in decisions if key[0] == "size" and key not in aim.forced and key not in aim.hoped]
        top = max(3, round(1.6 * aim.elements ** (1 / max(len(spare), 1))))
        for key in spare:
            decisions[key] = 1 if aim.background == "wild" and self._coin(0.15) else self._random.randint(2, top)
        try:
            return self._fitted(recipe.but({**aim.hoped, **aim.forced, **decisions}), spare, aim)
        except Refused:
            return None

    def _fitted(self, recipe: Recipe, spare: list[Key], aim: Aim) -> Sketch | None:
        """Within the aim's work: first the other sizes give way, down to 2, then the order, then the sizes again."""
        allowed, background = aim.work * EFFORTS[self._effort].work, partial(self._decide, aim.background)
        self._random.shuffle(spare)
        spare.sort(key=lambda key: key == axis_key(1))
        if max((n for key, n in recipe.decisions.items() if key[0] == "size"), default=0) < 1000:
            sketch = Sketch(recipe, background)
            if sketch.work <= allowed:
                return sketch
        while True:
            low = Sketch(recipe.but(order=min(recipe.order, 1)))
            large = [key for key in spare if recipe.decisions[key] > 2]
            if large and low.work * self._growth[recipe.order] > allowed:
                recipe = recipe.but({key: max(2, recipe.decisions[key] * 2 // 3) for key in large})
            elif low.work > allowed and (long := [key for key in spare if recipe.decisions[key] > 1]):
                recipe = recipe.but({long[0]: 1})
            elif low.work > 8 * allowed:
                return None
            else:
                fitting = [k for k in range(recipe.order + 1) if k <= 1 or low.work * self._growth[k] <= allowed]
                return Sketch(recipe.but(order=fitting[-1]), background)


def _by_key(item: tuple[Key, Any]) -> Key:
    return item[0]
