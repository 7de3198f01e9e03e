"""Planning a job: every name, shape and limit is checked before anything runs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from crossplace.kernels.budget.relaxations import causes
from crossplace.kernels.case import Case, Tensor
from crossplace.kernels.catalogue import BUILT_IN, Catalogue
from crossplace.kernels.dtypes import DType
from crossplace.kernels.errors import Refused, unknown, within
from crossplace.kernels.program import Program, TracedProgram, has_small_gradients, program_of, trace
from crossplace.service.check.inputs import check_size, integers_in, read_tensor
from crossplace.service.check.memory import check_memory, check_place_memory
from crossplace.service.check.resolve import ResolvedJob, resolve_job
from crossplace.service.check.sampling import sampled
from crossplace.service.comparator.criteria import Criteria, FixedRule
from crossplace.service.config import Limits
from crossplace.service.schemas.job import Job, TensorSpec
from crossplace.workers.registry import RESERVED, place_name

_USUAL_PLACES = 2  # of the default ones, those that compute in the machine's own memory
_UNSAMPLED = dict.fromkeys(("max_elements", "max_total_elements", "max_arithmetic", "max_memory"), 2**62)


@dataclass(frozen=True)
class Plan:
    job: Job
    op: str
    case: Case  # tensors in `each_step` still have the step as their first axis
    places: list[str] | None
    recorded: dict[str, dict[str, Tensor]]
    criteria: Criteria
    carry: dict[str, str]
    each_step: frozenset[str]
    after: tuple[Case, ...] = ()
    unstated: frozenset[str] = frozenset()  # the inputs and cotangents that the job says nothing of
    memory: int = 0  # the bytes that it is estimated to need

    @property
    def dtype(self) -> DType:
        return self.case.dtype

    @property
    def order(self) -> int:
        return self.case.program.order

    def at_step(self, step: int) -> Case:
        tensors = dict(self.case.tensors)
        for name in self.each_step:
            tensors[name] = Tensor.of(tensors[name].array()[step, ...], tensors[name].layout)
        return Case(self.case.program, self.dtype, tensors)


def plan_job(job: Job, limits: Limits, known: Iterable[str], catalogue: Catalogue = BUILT_IN) -> Plan:
    """`known` are the places that the job may name, and `catalogue` has the ops."""
    if job.sample:
        return _plan_sample(job, limits, list(known), catalogue)
    plan = _plan(job, limits, known, catalogue)
    for step in range(job.steps if plan.each_step and plan.case.traced.requirements else 1):
        (plan.at_step(step) if plan.case.traced.requirements else plan.case).check_requirements()
    return plan


def _plan_sample(job: Job, limits: Limits, known: list[str], catalogue: Catalogue) -> Plan:
    """The limits hold for the sample. A job that has no rows to sample is judged whole, if it is within them."""
    for field in job.model_fields_set & {"recorded", "after", "repeat", "steps", "against"}:
        if getattr(job, field) != Job.model_fields[field].default:
            raise Refused(field, "does not go with sample")
    job = job.model_copy(update={"order": job.order or 0})
    plan = _plan(job, limits.model_copy(update=_UNSAMPLED), known, catalogue)
    case = None if plan.case.program.opaque else sampled(plan.case)
    if case is None:
        try:
            return plan_job(job.model_copy(update={"sample": False}), limits, known, catalogue)
        except Refused:
            why = (
                "no axis of this job has rows that are independent and small enough to judge, and it is too large whole"
            )
            raise Refused("sample", why) from None
    memory = check_place_memory(case, limits)
    check_cost(case.sample.traced, limits)
    case.sample.check_requirements()
    return dataclasses.replace(plan, case=case, memory=memory)


def _plan(job: Job, limits: Limits, known: Iterable[str], catalogue: Catalogue) -> Plan:
    resolved = resolve_job(job, limits, catalogue)
    tensors = {name: _read(job, name, spec, resolved.dtype_of(name), limits) for name, spec in resolved.inputs.items()}
    each_step = frozenset(resolved.input_names(job.each_step, "each_step"))
    for name in each_step:
        if tensors[name].shape[:1] != (job.steps,):
            raise Refused(f"inputs.{name}", f"is in each_step, so its shape must start with steps, {job.steps}")

    program = _program(job, resolved, tensors, each_step, limits)
    program = _with_fewer_gradients(job, resolved, program, limits)
    traced = trace(program, limits.max_graph_size)
    if not traced.results:
        raise Refused("inputs", "they give no result, so nothing would be checked")
    check_cost(traced, limits, job.steps * job.repeat)
    stated = _stated_cotangents(resolved, traced)
    unstated = {name for name in traced.arguments if name not in stated and ("@" in name or not _gives_inputs(job))}
    tensors |= _cotangents(job, stated, traced, limits)
    names = list(known)
    places = None if job.places is None else named_places(job.places, "places", names)
    memory = check_memory(traced, _USUAL_PLACES if places is None else len(places), limits)
    plan = Plan(
        job,
        resolved.op.name if resolved.op else job.program_name or "program",
        Case(program, DType(job.dtype), tensors),
        places,
        _recorded(job, resolved, traced, names if places is None else places, limits),
        _criteria(job, resolved, traced, names),
        _carry(job, resolved, traced),
        each_step,
        tuple(_earlier(job, limits, names, catalogue)),
        frozenset(unstated),
        memory,
    )
    if program.opaque and (job.steps > 1 or plan.criteria.against not in ("reference", "numeric")):
        raise Refused("op", "an op with no formula is checked against its own numeric gradient, one step at a time")
    if places == [] and not plan.recorded:
        raise Refused("places", "is empty and nothing is recorded, so nothing would be checked")
    return plan


def _earlier(job: Job, limits: Limits, known: list[str], catalogue: Catalogue) -> Iterator[Case]:
    for number, earlier in enumerate(job.after):
        with within(f"after.{number}"):
            if earlier.after or earlier.steps > 1:
                raise Refused("", "is one call, so it can have no `after` or `steps` of its own")
            yield plan_job(earlier, limits, known, catalogue).at_step(0)


def _read(job: Job, name: str, spec: TensorSpec, dtype: str, limits: Limits) -> Tensor:
    with within(f"inputs.{name}"):
        return read_tensor(spec, dtype, (job.seed, name), limits)


def _program(
    job: Job, resolved: ResolvedJob, tensors: dict[str, Tensor], each_step: frozenset[str], limits: Limits
) -> Program:
    inputs = {name: (tensor.shape[name in each_step :], tensor.dtype) for name, tensor in tensors.items()}
    frozen = frozenset(resolved.input_names([name for name in job.no_grad_set if "@" not in name], "no_grad_set"))
    program = program_of(resolved.steps, inputs, DType(job.dtype), resolved.output_dtypes)
    program = dataclasses.replace(program, fetch=resolved.fetch, frozen=frozen, mode=job.mode)
    if job.output_names is not None:
        there = list(trace(program, limits.max_graph_size).results)
        wanted = {resolved.tensor_name(name, there, "output_names", "result") for name in job.output_names}
        if not wanted:
            raise Refused("output_names", f"is empty, so nothing would be checked. Choose from: {', '.join(there)}.")
        program = dataclasses.replace(program, fetch=tuple(name for name in there if name in wanted))
    if job.order is None and resolved.op:
        try:
            first = trace(dataclasses.replace(program, order=1), limits.max_graph_size)
            if has_small_gradients(first):
                return program
        except Refused as refusal:
            if refusal.field == "order":
                return program
        return dataclasses.replace(program, order=1)
    return dataclasses.replace(program, order=job.order or 0)


def _with_fewer_gradients(job: Job, resolved: ResolvedJob, program: Program, limits: Limits) -> Program:
    """`no_grad_set` may also name a cotangent, which is then frozen, or a gradient, which is then not asked for."""
    if not (typed := [name for name in job.no_grad_set if "@" in name]):
        return program
    whole = trace(program, limits.max_graph_size)
    known = [name for name in (*whole.arguments, *whole.results) if "@" in name]
    named = {resolved.tensor_name(name, known, "no_grad_set", "cotangent or gradient") for name in typed}
    return dataclasses.replace(program, frozen=program.frozen | named)


def check_cost(traced: TracedProgram, limits: Limits, runs: int = 1) -> None:
    with within("inputs"):
        for shape in dict.fromkeys(node.shape for node in traced.nodes):
            check_size(tuple(n for n in shape if n != 1), limits, "they give a tensor whose ")
    elements = sum(node.size for node in (*traced.arguments.values(), *traced.results.values()))
    arithmetic = sum(node.size * node.depth for node in traced.nodes)
    for field, amount, what, setting in (
        ("steps", runs, "runs (steps × repeat)", "max_runs"),
        ("inputs", elements, "elements in inputs and results", "max_total_elements"),
        ("inputs", arithmetic * runs, "operations", "max_arithmetic"),
    ):
        if amount > (limit := getattr(limits, setting)):
            raise Refused(field, f"{amount:,} {what} pass the limit of {limit:,} ({setting})")


def _gives_inputs(job: Job) -> bool:
    return any("@" not in name for name in job.inputs)


def _stated_cotangents(resolved: ResolvedJob, traced: TracedProgram) -> dict[str, TensorSpec]:
    names, seed = traced.seeds, "tangent" if traced.derivatives[-1].tangents else "cotangent"
    what = f"{seed} at order {len(traced.derivatives) - 1}"
    return {resolved.tensor_name(key, names, f"inputs.{key}", what): spec for key, spec in resolved.cotangents.items()}


def _cotangents(job: Job, given: dict[str, TensorSpec], traced: TracedProgram, limits: Limits) -> dict[str, Tensor]:
    tensors = {}
    for name in traced.seeds:
        shape, dtype = traced.arguments[name].shape, traced.arguments[name].element_type.in_job(DType(job.dtype))
        tensors[name] = _read(job, name, given.get(name) or TensorSpec(shape=list(shape)), dtype, limits)
        if tensors[name].shape != shape:
            of = "input" if name.endswith("@tan") else "result"
            raise Refused(f"inputs.{name}", f"has shape {list(tensors[name].shape)}, but its {of} has {list(shape)}")
    return tensors


def named_places(names: Iterable[str], field: str, known: list[str]) -> list[str]:
    with within(field):
        return list(dict.fromkeys(place_name(name, known) for name in names))


def _recorded(
    job: Job, resolved: ResolvedJob, traced: TracedProgram, run: list[str], limits: Limits
) -> dict[str, dict[str, Tensor]]:
    found: dict[str, dict[str, Tensor]] = {}
    for place in job.recorded_errors.keys() - job.recorded.keys():
        raise unknown("recorded_errors", "recorded place", place, job.recorded)
    for place, results in job.recorded.items():
        if place in (*run, *RESERVED):
            raise Refused(f"recorded.{place}", f"that name is taken: call it {place}_recorded, say")
        if not (results or place in job.recorded_errors) or job.steps > 1:
            why = "cannot be restarted from each step's state: post a job for each step" if results else "has no tensor"
            raise Refused(f"recorded.{place}", why)
        found[place] = {}
        for key, spec in results.items():
            with within(f"recorded.{place}.{key}"):
                name = resolved.tensor_name(
                    key, list(traced.results), "", f"result up to order {len(traced.derivatives) - 1}"
                )
                dtype = spec.dtype or traced.results[name].element_type.in_job(DType(job.dtype))
                _check_bytes(resolved, name, spec, DType(dtype))
                found[place][name] = read_tensor(spec, dtype, (job.seed, name), limits, as_is=spec.dtype is None)
    total = sum(math.prod(tensor.shape) for results in found.values() for tensor in results.values())
    if total > limits.max_total_elements:
        raise Refused("recorded", f"{total:,} elements pass the limit of {limits.max_total_elements:,}")
    return found


def _check_bytes(resolved: ResolvedJob, name: str, spec: TensorSpec, dtype: DType) -> None:
    """A quantiser gives fp8 by default, so the integers of a job that forgot to say so would be read as its bits."""
    by_default = resolved.op and resolved.op.takes_out_dtype and name not in resolved.output_dtypes
    if by_default and dtype.is_small_float and not spec.dtype and spec.npy and (held := integers_in(spec.npy)):
        fix = f'add "output_dtypes": {{"{name}": "{held}"}}, or name {dtype} there if these are its bits'
        raise Refused("", f"holds {held}, but this result is {dtype} by default: {fix}")


def _criteria(job: Job, resolved: ResolvedJob, traced: TracedProgram, known: list[str]) -> Criteria:
    left_out: set[str] = set()
    if job.mode == "forward":
        _refuse_reverse_options(job)
    if job.inputs_to_check is not None:
        checked = resolved.input_names(job.inputs_to_check, "inputs_to_check")
        with_gradient = {name for derivative in traced.derivatives for name in derivative.wrt.values()}
        if job.order != 0 and (without := [name for name in checked if name not in with_gradient]):
            raise Refused(
                "inputs_to_check", f"{without[0]} has no gradient here: it is frozen, or the op gives it none"
            )
        left_out = set(resolved.inputs) - set(checked)
    against = job.against if job.against in job.recorded else job.against.strip().lower()
    if against not in ("reference", "numeric", *job.recorded):
        (against,) = named_places([against], "against", known)
    if against == "numeric" and len(traced.derivatives) == 1:
        raise Refused("against", "numeric checks gradients, so order must be 1 or more")
    fixed = (job.max_relative_error, job.atol, job.rtol)
    return Criteria(
        ignored=frozenset(
            name for derivative in traced.derivatives for name, wrt in derivative.wrt.items() if wrt in left_out
        ),
        against=against,
        delta=job.numeric_grad_delta,
        rule=FixedRule(*fixed) if any(limit is not None for limit in fixed) else None,
        allow=allowed_causes(job.allow),
        require=_required(job, known),
        in_place=job.in_place,
    )


def _refuse_reverse_options(job: Job) -> None:
    if job.inputs_to_check is not None or any("@" in name for name in job.no_grad_set):
        raise Refused("mode", "a JVP is along all the tangents at once: name the inputs to hold still in no_grad_set")
    if job.against.strip().lower() == "numeric":
        raise Refused("against", "numeric checks gradients in reverse mode only")


def _required(job: Job, known: list[str]) -> frozenset[str]:
    recorded = [name for name in job.require if name in job.recorded]
    others = [name for name in job.require if name not in job.recorded]
    return frozenset([*recorded, *named_places(others, "require", [*known, *job.recorded])])


def allowed_causes(typed: Iterable[str]) -> frozenset[str]:
    allow = frozenset(cause.strip().lower() for cause in ([typed] if isinstance(typed, str) else typed))
    for cause in allow - set(causes()):
        raise unknown("allow", "cause of a warning", cause, causes())
    return allow


def _carry(job: Job, resolved: ResolvedJob, traced: TracedProgram) -> dict[str, str]:
    if job.carry is None:
        carry = {name: f"{name}_out" for name in resolved.inputs if f"{name}_out" in traced.results and job.steps > 1}
    else:
        results = [resolved.tensor_name(name, list(traced.results), "carry", "result") for name in job.carry.values()]
        carry = dict(zip(resolved.input_names(job.carry, "carry"), results))
    for name, result in carry.items():
        old, new = traced.arguments[name], traced.results[result]
        if old.shape != new.shape or old.kind != "f" or new.kind != "f":
            raise Refused("carry", f"{result} cannot replace {name}: both must be floats of shape {list(old.shape)}")
    return carry
