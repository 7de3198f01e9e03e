"""A case written down as a job, so that someone else can run it."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from crossplace.kernels.case import Case, Tensor
from crossplace.kernels.dtypes import INTEGERS, cast
from crossplace.kernels.generate.gradients import no_grad_set
from crossplace.kernels.graph import Array
from crossplace.service.schemas.report import strict_number
from crossplace.service.schemas.tensors import npy_bytes, npy_spec

READABLE = 64  # elements; a larger tensor is written as a .npy file


def case_to_job(case: Case) -> dict[str, Any]:
    """Write a job for a single op, whose inputs are exactly the case's."""
    step = case.program.single
    assert step is not None
    job: dict[str, Any] = {"op": step.op.name, "dtype": case.dtype, "order": case.program.order}
    if attrs := {name: value for name, value in step.attrs.items() if value != step.op.attributes[name].default}:
        job["attrs"] = json.loads(json.dumps(attrs))
    if frozen := no_grad_set(case.program):
        job["no_grad_set"] = frozen
    if case.program.fetch is not None:
        job["output_names"] = list(case.program.fetch)
    return job | {"inputs": {name: _spec(tensor, case.dtype) for name, tensor in case.tensors.items()}}


def _spec(tensor: Tensor, job_dtype: str) -> Any:
    values, fill = tensor.array(), tensor.fill
    spec: dict[str, Any]
    if 0 < values.size <= READABLE:
        spec = {"data": shortest(values)}
    elif not values.size:
        spec = {"shape": list(tensor.shape), "fill": "constant", "value": 0}
    elif fill and fill.kind == "constant":
        spec = {"shape": list(tensor.shape), "fill": "constant", "value": fill.first}
    elif np.isfinite(values.flat[0]) and (values == values.flat[0]).all():
        spec = {"shape": list(tensor.shape), "fill": "constant", "value": shortest(np.array(values.flat[0]))}
    elif fill and fill.kind == "uniform" and tensor.key[0] == 0:
        spec = {"shape": list(tensor.shape), "low": fill.first, "high": fill.second}
    else:
        spec = npy_spec(npy_bytes(values))
    if tensor.dtype not in (job_dtype, "int64"):
        spec["dtype"] = tensor.dtype
    if tensor.layout != "contiguous":
        spec["layout"] = tensor.layout
    return spec.get("data", spec) if len(spec) == 1 else spec


def shortest(values: Array) -> Any:
    """Give a nested list of the shortest decimals that round to these values."""
    if values.dtype.name in INTEGERS:
        return values.tolist()

    def decimal(value: float) -> float | str:
        near = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        return strict_number(next((x for x in near if float(cast(np.array(x), values.dtype.name)) == value), value))

    return np.array([decimal(float(value)) for value in values.flat], object).reshape(values.shape).tolist()
