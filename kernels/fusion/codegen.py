"""One loop over rows and columns, as source that C and CUDA share.

A row is passed over once for each reduction that must end before the next step can start. A backend defines
the loops `EACH_ROW`, `EACH_TILE` and `EACH_COLUMN(reductions)`, and `across_sum` and `across_max` to join its threads.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from crossplace.kernels.fusion.expressions import EXPRESSIONS
from crossplace.kernels.fusion.lazy import Lazy
from crossplace.kernels.graph import Array, Shape

_C_TYPES = {"d": "double", "f": "float", "?": "unsigned char"}
_FLAT_ROW = 4096


class CannotCompile(Exception):
    """The compiler or its cache has failed, as either may long after it was first found to work."""


class Frame(NamedTuple):
    shape: Shape
    split: int | None  # the first axis of the columns; None where any will do

    @property
    def row_shape(self) -> Shape:
        return (*self.shape[: self.split], *(1 for _ in self.shape[self.split :]))


def unfinished(targets: Iterable[Lazy]) -> list[Lazy]:
    """List the nodes that these need, each after its arguments."""
    found: dict[int, Lazy] = {}
    waiting = list(targets)
    while waiting:
        node = waiting.pop()
        if isinstance(node, Lazy) and node.data is None and node.number not in found:
            found[node.number] = node
            waiting.extend(node.args)
    return [found[number] for number in sorted(found)]


class Loop:
    """Once made, `source` names its arrays p0, p1, …, and the counts `rows`, `columns`, `total` and `block`."""

    def __init__(self, frame: Frame, results: Sequence[Lazy], masks: Sequence[Lazy], xp: ModuleType) -> None:
        self.xp, self._results = xp, results
        nodes = unfinished([*results, *masks])
        given = {arg.number: arg for node in nodes for arg in node.args if isinstance(arg, Lazy)}
        leaves = [leaf for leaf in (given | {mask.number: mask for mask in masks}).values() if leaf.data is not None]
        self._shape, self._split = frame.shape, _best_split(frame.shape, leaves) if frame.split is None else frame.split
        self.total = math.prod(frame.shape)
        self.columns = _FLAT_ROW if self._split is None else math.prod(frame.shape[self._split :])
        self.rows = -(-self.total // self.columns)

        self.arrays: list[Array] = []
        self.types: list[str] = []
        self.scratch_rows = 0  # that each block needs, to carry values from one pass over a row to the next
        self.sums_columns = any(node.op == "column_sum" for node in nodes)
        self._constants: list[float] = []
        self._outputs: dict[int, int] = {}
        self._names: dict[int, str] = {}
        self._stage: dict[int, int] = {}  # the pass in which a value is first known
        self._varies: set[int] = set()  # along a row
        self._before: dict[int, list[str]] = defaultdict(list)  # by pass
        self._inside: dict[int, list[str]] = defaultdict(list)
        self._reductions: dict[int, list[tuple[str, str]]] = defaultdict(list)
        self._carried: dict[int, str] = {}

        for leaf in leaves:
            self._read(leaf)
        stages = self._latest_stages(nodes, masks)
        for node in nodes:
            self._step(node, stages)
        for node in results:
            self._write(node)
        for mask in masks:
            tally = "failed_here" if mask.number in self._varies else "failed"
            self._lines(mask).append(f"{tally} += {self._names[mask.number]};")

    def allocate(self, blocks: int) -> list[Array]:
        """Give the arrays p0, p1, …, then `constants` and `failures`."""
        for node in self._results:
            shape = (blocks, self.columns) if node.op == "column_sum" else node.shape
            self.arrays[self._outputs[node.number]] = (self.xp.zeros if node.op == "column_sum" else self.xp.empty)(
                shape, node.dtype
            )
        return [*self.arrays, self.xp.asarray([*self._constants, 0.0]), self.xp.zeros(blocks)]

    def finish(self) -> None:
        for node in self._results:
            data = self.arrays[self._outputs[node.number]]
            node.hold(data.sum(0).reshape(node.shape) if node.op == "column_sum" else data)

    @property
    def source(self) -> str:
        lines = [f"const double c{i} = constants[{i}];" for i in range(len(self._constants))]
        lines += ["double failed = 0;", "EACH_ROW {", "const long at = row * columns;"]
        lines.append("const long n = total - at < columns ? total - at : columns;")
        for stage in range(max([*self._before, *self._inside]) + 1):
            lines += self._before[stage]
            if self._inside[stage]:
                reductions = self._reductions[stage]
                sums = ["failed_here", *(f"{name}_part" for how, name in reductions if how == "sum")]
                clause = f"reduction(+: {', '.join(sums)})"
                clause += "".join(f" reduction(max: {name})" for how, name in reductions if how == "max")
                lines += [f"double {name} = {'0' if how == 'sum' else '-HUGE'};" for how, name in reductions]
                lines += ["EACH_TILE {", *(f"double {name} = 0;" for name in sums), f"EACH_COLUMN({clause}) {{"]
                lines += [*self._inside[stage], "}", "failed += failed_here;"]
                lines += [*(f"{name} += {name}_part;" for how, name in reductions if how == "sum"), "}"]
                lines += [f"{name} = across_{how}({name});" for how, name in reductions]
        return "\n".join([*lines, "}", "if (failed != 0) failures[block] = 1;"])

    def _pointer(self, array: Array, dtype: np.dtype[Any]) -> str:
        self.arrays.append(array)
        self.types.append(_C_TYPES[dtype.char])
        return f"p{len(self.arrays) - 1}"

    def _read(self, leaf: Lazy) -> None:
        index, shape = _access(leaf.shape, self._shape, self._split)
        data = leaf.data.reshape(shape) if leaf.size == math.prod(shape) else np.broadcast_to(leaf.data, shape)
        self._names[leaf.number] = f"((double){self._pointer(self.xp.ascontiguousarray(data), leaf.dtype)}[{index}])"
        self._stage[leaf.number] = 0
        if "j" in index:
            self._varies.add(leaf.number)

    def _latest_stages(self, nodes: Sequence[Lazy], masks: Sequence[Lazy]) -> dict[int, int]:
        """Put each step in the latest pass that adds no new one, so that few values are carried between passes."""
        for node in nodes:
            args = [arg.number for arg in node.args if isinstance(arg, Lazy)]
            reduces = node.op in ("row_sum", "row_max")
            self._stage[node.number] = max(self._stage[arg] for arg in args) + reduces
            if not reduces and (node.op == "column_sum" or self._varies.intersection(args)):
                self._varies.add(node.number)
        needed = {node.number: self._stage[node.number] for node in self._results}
        for node in reversed(nodes):
            stage = self._stage[node.number]
            if node.number in self._varies:
                stage = self._stage[node.number] = needed.get(node.number, stage)
            for arg in (arg for arg in node.args if isinstance(arg, Lazy)):
                used = stage - (node.op in ("row_sum", "row_max"))
                needed[arg.number] = min(needed.get(arg.number, used), used)
        return self._stage

    def _lines(self, node: Lazy) -> list[str]:
        return (self._inside if node.number in self._varies else self._before)[self._stage[node.number]]

    def _value(self, arg: Any, stage: int) -> str:
        if not isinstance(arg, Lazy):
            if arg in (0, 1):
                return f"{float(arg)}"
            self._constants.append(arg)  # not in the source, so that other shapes can reuse the compiled loop
            return f"c{len(self._constants) - 1}"
        if arg.data is not None or arg.number not in self._varies or self._stage[arg.number] == stage:
            return self._names[arg.number]
        if arg.number not in self._carried:
            self._carried[arg.number] = f"scratch[{self.scratch_rows} * columns + j]"
            self.scratch_rows += 1
            self._lines(arg).append(f"{self._carried[arg.number]} = {self._names[arg.number]};")
        return self._carried[arg.number]

    def _step(self, node: Lazy, stages: dict[int, int]) -> None:
        name = self._names[node.number] = f"v{len(self._names)}"
        stage = stages[node.number] - (node.op in ("row_sum", "row_max"))
        args = [self._value(arg, stage) for arg in node.args]
        if node.op == "row_sum":
            self._reductions[stage].append(("sum", name))
            self._inside[stage].append(f"{name}_part += {args[0]};")
        elif node.op == "row_max":  # comparisons lose a NaN, so it is summed beside them
            self._reductions[stage] += [("max", name), ("sum", f"{name}_nan")]
            self._inside[stage].append(f"{name} = {args[0]} > {name} ? {args[0]} : {name};")
            self._inside[stage].append(f"{name}_nan_part += {args[0]} != {args[0]} ? {args[0]} : 0.0;")
            self._before[stage + 1].insert(0, f"{name} += {name}_nan;")
        else:
            expression = EXPRESSIONS["same" if node.op == "column_sum" else node.op]
            self._lines(node).append(f"const double {name} = {expression.format(*args)};")

    def _write(self, node: Lazy) -> None:
        self._outputs[node.number] = len(self.arrays)
        pointer, name = self._pointer(None, node.dtype), self._names[node.number]
        if node.op == "column_sum":
            self._lines(node).append(f"{pointer}[block * columns + j] += {name};")
        elif node.shape == self._shape:
            self._inside[self._stage[node.number]].append(f"{pointer}[at + j] = {name};")
        else:
            self._lines(node).append(f"{pointer}[row] = {name};")


def _access(leaf: Shape, shape: Shape, split: int | None) -> tuple[str, Shape]:
    """Say how a loop indexes an array that is broadcast to its shape, and what shape the array needs for that."""
    padded = (1,) * (len(shape) - len(leaf)) + leaf
    if math.prod(leaf) == 1:
        return "0", padded
    if split is not None and math.prod(padded[split:]) == 1:
        return "row", (*shape[:split], *padded[split:])
    if split is not None and math.prod(padded[:split]) == 1:
        return "j", (*padded[:split], *shape[split:])
    return "at + j", shape


def _best_split(shape: Shape, leaves: Sequence[Lazy]) -> int | None:
    """Choose the split under which broadcast arrays need the least copying."""
    splits = [None, *range(1, len(shape))]
    return min(splits, key=lambda split: sum(math.prod(_access(leaf.shape, shape, split)[1]) for leaf in leaves))
