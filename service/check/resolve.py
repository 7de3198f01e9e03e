"""A job's op or program, with its names resolved."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from crossplace.kernels.catalogue import Catalogue
from crossplace.kernels.declare import Op
from crossplace.kernels.dtypes import INTEGERS
from crossplace.kernels.errors import Refused, unknown, within
from crossplace.kernels.program import Apply, Grad
from crossplace.service.config import Limits
from crossplace.service.schemas.job import Job, ProgramNode, TensorSpec


@dataclass(frozen=True)
class ResolvedJob:
    op: Op | None  # None for a program
    steps: tuple[Apply | Grad, ...]
    inputs: dict[str, TensorSpec]
    cotangents: dict[str, TensorSpec]  # by their names as typed
    integers: frozenset[str]  # the inputs that are indices
    dtype: str
    fetch: tuple[str, ...] | None = None

    def dtype_of(self, name: str) -> str:
        asked = self.inputs[name].dtype
        if name in self.integers or (asked in INTEGERS and not self.op):
            dtype: str = asked if asked and asked in INTEGERS else "int64"
        else:
            dtype = self.dtype
        if asked not in (None, dtype):
            raise Refused(
                f"inputs.{name}.dtype", f"this input holds {dtype}: the job's dtype sets that of all its floats"
            )
        return dtype

    def tensor_name(self, typed: str, known: Sequence[str], field: str, what: str) -> str:
        """An op's tensors ignore letter case and go by Paddle's names too; a program's are as their author wrote."""
        head, at, rest = typed.strip().partition("@")
        heads = list(dict.fromkeys(name.partition("@")[0] for name in known))
        name = f"{(self.op.spelling(head, heads) if self.op else None) or head}{at}{rest.lower()}"
        if name not in known:
            raise unknown(field, what, typed, known)
        return name

    def input_names(self, typed: Iterable[str], field: str) -> list[str]:
        return [self.tensor_name(name, list(self.inputs), field, "input") for name in typed]


def resolve_job(job: Job, limits: Limits, catalogue: Catalogue) -> ResolvedJob:
    given = {name: spec for name, spec in job.inputs.items() if "@" not in name}
    cotangents = {name: spec for name, spec in job.inputs.items() if "@" in name}
    if (job.op is None) == (job.program is None):
        raise Refused("op", 'a job needs either an op or a program. The shortest is {"op": "tanh"}')
    if len(given) > limits.max_program_length:
        raise Refused(
            "inputs", f"{len(given)} inputs pass the limit of {limits.max_program_length} (max_program_length)"
        )
    if job.op is None:
        return _program(job, given, cotangents, limits, catalogue)
    if job.fetch is not None:
        raise Refused("fetch", "goes with a program; for an op, use output_names")
    op = catalogue.find(job.op)
    if job.dtype not in op.dtypes:
        raise Refused("dtype", f"{op.name} does arithmetic, so it takes only {', '.join(op.dtypes)}")
    typed = job.attrs
    if not given:
        given = _example(op, job.dtype)
        named = {op.spelling(key, list(op.attributes)) for key in typed}
        typed = {key: value for key, value in op.example_attrs.items() if key not in named} | typed
    attrs, inputs = op.read_attrs(typed), _by_slot(op, given)
    integers = frozenset(slot.name for slot in op.slots_for(len(inputs)) if op.holds_integers(slot, attrs))
    return ResolvedJob(
        op, (Apply(op, tuple(inputs), (), tuple(attrs.items())),), inputs, cotangents, integers, job.dtype
    )


def _example(op: Op, dtype: str) -> dict[str, TensorSpec]:
    whole = {"low": -1000, "high": 1000} if dtype in INTEGERS else {}
    specs = {
        name: spec | whole if isinstance(spec, dict) else {"data": spec} for name, spec in op.example_inputs().items()
    }
    return {name: TensorSpec.model_validate(spec) for name, spec in specs.items()}


def _by_slot(op: Op, given: dict[str, TensorSpec]) -> dict[str, TensorSpec]:
    names = [slot.name for slot in op.slots_for(max(len(given), len(op.slots)))]
    found: dict[str, TensorSpec] = {}
    for key, spec in given.items():
        name = op.spelling(key, names)
        if name is None:
            raise unknown(f"inputs.{key}", f"input of {op.name}", key, names)
        if name in found:
            raise Refused(f"inputs.{key}", f"{name} is given twice")
        found[name] = spec
    needed = [slot.name for slot in op.slots_for(len(found))]
    if missing := [name for name in needed if name not in found]:
        raise Refused(f"inputs.{missing[0]}", f"is missing: {op.name} takes {', '.join(needed)}")
    return {name: found[name] for name in needed}


def _program(
    job: Job, given: dict[str, TensorSpec], cotangents: dict[str, TensorSpec], limits: Limits, catalogue: Catalogue
) -> ResolvedJob:
    nodes = job.program or []
    if not nodes or not job.fetch:
        raise Refused("fetch" if nodes else "program", "is missing or empty, so nothing would be checked")
    if job.attrs:
        raise Refused("attrs", "in a program, each node has its own attrs")
    if len(nodes) > limits.max_program_length:
        raise Refused(
            "program", f"{len(nodes)} nodes pass the limit of {limits.max_program_length} (max_program_length)"
        )
    steps: list[Apply | Grad] = []
    integers: set[str] = set()
    depth: dict[str, int] = {}
    for number, node in enumerate(nodes):
        with within(f"program.{number}"):
            step = _step(node, catalogue)
            used = (*node.inputs, *node.of, *node.cotangents)
            deep = max((depth.get(name, 0) for name in used), default=0) + isinstance(step, Grad)
            if deep > limits.max_nesting:
                raise Refused("of", f"grad nodes nest past the limit of {limits.max_nesting} (max_nesting)")
            if isinstance(step, Apply):
                if job.dtype not in step.op.dtypes:
                    raise Refused("op", f"{step.op.name} does arithmetic, so it does not take {job.dtype}")
                slots = zip(step.op.slots_for(len(step.inputs)), step.inputs)
                integers.update(name for slot, name in slots if step.op.holds_integers(slot, step.attrs))
        depth.update(dict.fromkeys(node.out, deep))
        steps.append(step)
    return ResolvedJob(
        None, tuple(steps), given, cotangents, frozenset(integers), job.dtype, tuple(dict.fromkeys(job.fetch))
    )


def _step(node: ProgramNode, catalogue: Catalogue) -> Apply | Grad:
    if not node.out or any("@" in name for name in node.out):
        raise Refused("out", "needs a name for each result, with no @ in it")
    if node.op.strip().lower() == "grad":
        if node.inputs or node.attrs:
            raise Refused("in" if node.inputs else "attrs", "grad takes of, wrt, with and out")
        return Grad(tuple(node.of), tuple(node.wrt), tuple(node.cotangents), tuple(node.out))
    if node.of or node.wrt or node.cotangents:
        raise Refused("op", "only grad takes of, wrt and with; an op takes in, out and attrs")
    op = catalogue.find(node.op)
    return Apply(op, tuple(node.inputs), tuple(node.out), tuple(op.read_attrs(node.attrs).items()))
