"""The verdict on each tensor that a place computed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from crossplace.kernels.graph import Array
from crossplace.service.comparator.criteria import Criteria
from crossplace.service.comparator.diagnosis import diagnose
from crossplace.service.comparator.errors import Measure, distance, obeys, peak
from crossplace.service.comparator.oracle import Explanation, Oracle
from crossplace.service.schemas.report import Result, Verdict, diagnosis_of
from crossplace.workers.place import Outcome


@dataclass(frozen=True)
class Baseline:
    """Something other than the reference to judge a tensor by: a numeric gradient, or another place."""

    value: Array
    budget: Array  # for the baseline's own error
    words: str
    place: str | None = None
    explanation: Explanation | None = None  # of the other place's result, if it missed the reference
    blind: bool | None = None  # where the budget alone cannot tell


@dataclass
class Judge:
    oracle: Oracle
    criteria: Criteria = field(default_factory=Criteria)

    def results(
        self, place: str, outcome: Outcome, baselines: Mapping[str, Baseline | str] | None = None
    ) -> Iterator[Result]:
        """A baseline that is a string says why there is none."""
        about = outcome.description
        for name, order in self.oracle.case.traced.order_of.items():
            required, absent = place in self.criteria.require, about.partial and name not in outcome.tensors
            if name in self.criteria.ignored or (absent and not required):
                continue
            with np.errstate(all="ignore"):
                found = self._tensor(name, order, outcome, (baselines or {}).get(name))
            if absent:
                found = _verdict("skipped", None, "it is not among the recorded results")
            if required and (absent or order in outcome.skipped):  # what the judge leaves out is not the place's lack
                found |= {"verdict": "error", "cause": "required", "detail": f"required, but {found['detail']}"}
            yield Result(place=place, emulated=about.emulated, order=order, tensor=name, ran=about.ran, **found)

    def tensor_of(self, name: str, outcome: Outcome) -> Array:
        """What the place gave, with zeros for a gradient left out; None if it gave nothing of the right form."""
        case = self.oracle.case
        order, shape = case.traced.order_of[name], case.traced.results[name].shape
        if order in outcome.skipped or order in outcome.errors:
            return None
        got = outcome.tensors.get(name)
        if got is None and name in case.traced.gradients and not outcome.description.partial:
            return np.zeros(shape, case.dtype.numpy)
        return got if got is not None and got.shape == shape and got.dtype == case.dtype_of(name).numpy else None

    def explanation(self, name: str, outcome: Outcome, measure: Measure) -> Explanation | None:
        favoured = {*self.criteria.allow, outcome.description.relaxation or ""}
        return self.oracle.explain(name, measure, favoured) if measure.ratio > 1 else None

    def _tensor(self, name: str, order: int, outcome: Outcome, baseline: Baseline | str | None) -> dict[str, Any]:
        if order in outcome.errors:
            return _verdict("error", outcome.ending, outcome.errors[order])
        if order in outcome.skipped:
            return _verdict("skipped", None, outcome.skipped[order])
        if name in outcome.faults:
            return _verdict("fail", *outcome.faults[name])
        got = self.tensor_of(name, outcome)
        if got is None:
            return self._malformed(name, outcome.tensors.get(name))
        if self.oracle.has_nan and name in self.oracle.case.traced.gradients:
            found = _verdict("skipped", None, "gradients are not judged when an input holds NaN") | {
                "unjudged": got.size
            }
        elif isinstance(baseline, str):
            found = _verdict("skipped", None, baseline)
        else:
            found = self._values(name, got, outcome, baseline)
        if order in outcome.overwritten and not self.criteria.in_place:
            detail = f"the kernel overwrote its input {', '.join(outcome.overwritten[order])}"
            found |= _verdict("fail", "overwritten_input", detail)
        return found

    def _malformed(self, name: str, got: Array) -> dict[str, Any]:
        case = self.oracle.case
        if got is None:
            return _verdict("fail", "missing", "the place returned nothing for it")
        if got.shape != (shape := case.traced.results[name].shape):
            return _verdict("fail", "wrong_shape", f"the shape is {list(got.shape)}, but should be {list(shape)}")
        return _verdict("fail", "wrong_dtype", f"the dtype is {got.dtype.name}, but should be {case.dtype_of(name)}")

    def _values(self, name: str, got: Array, outcome: Outcome, baseline: Baseline | None) -> dict[str, Any]:
        quick = None if baseline or self.criteria.rule else self.oracle.figures(name, got)
        if quick and quick.budget_ratio <= 1:
            return quick._asdict() | _verdict("pass", None, "")
        own = self.oracle.measure(name, got)
        measure = own
        if baseline:
            measure = self.oracle.measure(name, got, baseline.value, own.budget + baseline.budget)
        found: dict[str, Any] = {
            "max_relative_error": measure.max_relative_error,
            "max_absolute_error": measure.max_absolute_error,
            "budget_ratio": measure.ratio,
            "blind": measure.blind if baseline is None or baseline.blind is None else baseline.blind,
            "unjudged": measure.count_unjudged,
            "worst": measure.worst,
        }
        if rule := self.criteria.rule:
            holds = obeys(rule, got, measure.want, measure.dtype)
            found |= _verdict(
                "pass" if holds else "fail", None if holds else "fixed_rule", f"the job's own rule: {rule}"
            )
            found["blind"] = bool(measure.want.any()) and obeys(rule, np.zeros_like(got), measure.want, measure.dtype)
        elif got.size and found["unjudged"] == got.size:
            found |= _verdict(
                "skipped", None, "no element has a finite budget: intermediates overflow or lose all digits"
            )
            found["blind"] = False
        elif measure.ratio <= 1:
            found |= _verdict("pass", None, "")
        else:
            found |= self._missed(name, outcome, own, measure, baseline)
        if baseline:
            found["detail"] = "; ".join(filter(None, [found["detail"], baseline.words]))
            if baseline.place:
                theirs = peak(distance(baseline.value, own.want, own.dtype)[~np.broadcast_to(own.unjudged, got.shape)])
                mine = own.max_absolute_error
                found["nearer"] = (
                    "both" if mine == theirs else outcome.description.name if mine < theirs else baseline.place
                )
        return found

    def _missed(
        self, name: str, outcome: Outcome, own: Measure, measure: Measure, baseline: Baseline | None
    ) -> dict[str, Any]:
        explanation = self.explanation(name, outcome, own)
        budget = explanation.budget if explanation else own.budget
        if baseline:
            budget = budget + (baseline.explanation.budget if baseline.explanation else baseline.budget)
            explanation = explanation or baseline.explanation
        wide = self.oracle.measure(name, measure.got, measure.want, budget)
        if explanation and wide.ratio <= 1:
            allowed = explanation.cause in self.criteria.allow
            blind = measure.blind or (
                wide.blind and all(relaxation.explains_zero for relaxation in explanation.relaxations)
            )
            return _verdict("pass" if allowed else "warn", explanation.cause, str(explanation)) | {"blind": blind}
        wrong = int((measure.ratios > 1).sum())
        detail = f"{wrong:,} of {measure.got.size:,} elements {'is' if wrong == 1 else 'are'} wrong beyond any rounding"
        patterns = diagnose(measure, self.oracle.case, name)
        diagnosis = diagnosis_of(patterns)
        cause = "not_finite" if np.isinf(measure.max_absolute_error) else "wrong_value"
        detail += f": {diagnosis}" if diagnosis else ""
        return _verdict("fail", cause, detail) | {"diagnosis": diagnosis, "patterns": patterns}


def _verdict(verdict: Verdict, cause: str | None, detail: str) -> dict[str, Any]:
    return {"verdict": verdict, "cause": cause, "detail": detail}
