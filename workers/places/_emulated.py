"""A place that runs an op's own formula in some device's arithmetic."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from crossplace.kernels.blocks import Block, blocks_of
from crossplace.kernels.case import Case
from crossplace.kernels.dtypes import DTYPES, cast
from crossplace.kernels.emulate import CAREFUL, Arithmetic, evaluate
from crossplace.kernels.graph import Array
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
        if self.arithmetic is CAREFUL and (blocks := blocks_of(case)):
            return _in_blocks(case, blocks)

        def argument(name: str) -> Array:
            tensor = case.tensors[name]
            return tensor.array() if tensor.layout == "contiguous" else lay_out(tensor.array(), tensor.layout)

        return stored(case, evaluate(case.traced.results, argument, case.widest, self.arithmetic))


def _in_blocks(case: Case, blocks: list[Block]) -> Outcome:
    tensors = {name: np.empty(node.shape, case.dtype_of(name).numpy) for name, node in case.traced.results.items()}
    for block in blocks:
        for name, value in evaluate(block.results, block.argument, case.widest, CAREFUL).items():
            block.of_result(name, tensors[name])[...] = cast(value, case.dtype_of(name))
    return Outcome(tensors)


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
