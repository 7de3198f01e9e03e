"""A place that runs an op's own formula in some device's arithmetic."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from crossplace.kernels.blocks import blocks_of
from crossplace.kernels.case import Case
from crossplace.kernels.dtypes import DTYPES, cast
from crossplace.kernels.emulate import CAREFUL, Arithmetic, evaluate
from crossplace.kernels.graph import Array, Node
from crossplace.kernels.layouts import lay_out
from crossplace.workers.place import Outcome, Place


class FormulaPlace(Place):
    dtypes: tuple[str, ...] = DTYPES

    def __init__(self, arithmetic: Arithmetic = CAREFUL) -> None:
        self.arithmetic = arithmetic
        self.ran = {"numpy": np.__version__, "device": f"{platform.machine()} CPU"}

    def run(self, case: Case) -> Outcome:
        case = case.sample  # A formula has no offsets that only the real size would show.
        # Another arithmetic may scale by the largest element of a whole tensor.
        if self.arithmetic is not CAREFUL or not (blocks := blocks_of(case)):
            return self._computed(case, case.traced.results)
        tensors = {name: np.empty(x.shape, case.dtype_of(name).numpy) for name, x in case.traced.results.items()}
        for block in blocks:
            part = block.case_of(case)
            for name, values in self._computed(part, block.wanted(part.traced.results)).tensors.items():
                block.of(name, tensors[name])[...] = values
        return Outcome(tensors)

    def _computed(self, case: Case, results: Mapping[str, Node]) -> Outcome:
        def argument(name: str) -> Array:
            tensor = case.tensors[name]
            return tensor.array() if tensor.layout == "contiguous" else lay_out(tensor.array(), tensor.layout)

        return stored(case, evaluate(results, argument, case.widest, self.arithmetic))


def stored(case: Case, results: Mapping[str, Array]) -> Outcome:
    return Outcome({name: cast(value, case.dtype_of(name)) for name, value in results.items()})


class Mode(NamedTuple):
    arithmetic: Arithmetic
    relaxation: str | None


class EmulatedPlace(FormulaPlace):
    """This place rounds as a device does, on the CPU. It adds no noise."""

    emulated = True

    def __init__(self, device: str, modes: Mapping[str, Mode], mode: str, *, float64: bool = False) -> None:
        """With no `mode`, the first of `modes` is used."""
        mode = mode or next(iter(modes))
        super().__init__(modes[mode].arithmetic)
        self.relaxation = modes[mode].relaxation
        self.dtypes = tuple(dtype for dtype in DTYPES if float64 or dtype != "float64")
        self.ran |= {"device": f"emulated {device}", "mode": mode}
