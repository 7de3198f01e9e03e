"""What may clear a failure, and what may not be held against a place."""

import uuid

import pytest

from crossplace.service.check.run import run_check
from crossplace.service.config import Limits
from crossplace.service.dashboard.history import History
from crossplace.service.reporting.evidence import CellRecord
from crossplace.service.reporting.regressions import compare
from crossplace.service.schemas.listings import CellFilter
from crossplace.service.schemas.report import Report, Result, worst_of
from crossplace.workers.process.pool import Pool

PASS, FAIL = {"verdict": "pass"}, {"verdict": "fail"}


def check(store, commit, case="large", code=None, **tensors):
    labels = {"commit": commit} if commit else {}
    job = Report(id=uuid.uuid4().hex, state="queued", op="add", dtype="float32", order=0, labels=labels)
    store.runs.add(job, b"{}", ["npu"])
    ran = {"sha256": code} if code else {"mode": "recorded"}
    results = [Result(place="npu", order=0, tensor=name, ran=ran, **found) for name, found in tensors.items()]
    ended = {"state": "done", "verdict": worst_of(result.verdict for result in results), "results": results}
    store.jobs.finish(job.model_copy(update=ended | {"case": case}), {}, {})
    return job.id


def state(store):
    (cell,) = store.cells.standing()
    return cell.state


def changes(store, before, after):
    sections = compare(before, store.cells.of_run(before), after, store.cells.of_run(after)).sections()
    return [name for name, found in sections.items() if found]


@pytest.mark.parametrize("given", [{}, {"x": {"verdict": "skipped"}}, {"x": PASS | {"blind": True}}])
def test_the_result_that_failed_must_itself_pass(store, given):
    failed = check(store, "1", x=FAIL, y=PASS)
    partial = check(store, "2", y=PASS, **given)
    assert (state(store), changes(store, failed, partial)) == ("not_run_again", ["not_run_again"])
    mended = check(store, "2", x=PASS)
    assert (state(store), changes(store, failed, mended)) == ("pass", ["fixed"])


def test_a_place_is_not_failed_for_the_fault_of_one_that_it_was_held_against(store):
    check(store, "1", "small", out=PASS)
    check(store, "1", out=FAIL | {"nearer": "npu", "budget_ratio": 1e6})
    assert (state(store), store.cells.kept(["npu"])) == ("pass", [])
    check(store, "1", out=FAIL | {"nearer": "cpu"})
    assert state(store) == "fail"


def onset(store):
    ((found,),) = History.of(store.cells, CellFilter(op="add", place="npu"), store.cells.standing()).onsets
    return found


def test_an_older_version_that_runs_again_answers_for_itself_alone(store):
    check(store, "1", out=PASS)
    check(store, "2", out=FAIL)
    check(store, "1", "small", out=PASS)
    assert state(store) == "pass"
    check(store, "1", out=PASS)
    check(store, "3", "small", out=PASS)
    assert (state(store), onset(store).last_good.labels) == ("not_run_again", {"commit": "1"})
    check(store, "3", out=PASS)
    check(store, "4", "small", out=PASS)
    assert state(store) == "pass"


def test_an_older_version_is_not_clear_of_a_case_that_it_never_ran(store):
    check(store, "1", out=PASS)
    check(store, "2", "odd", out=FAIL)
    check(store, "2", out=FAIL)
    check(store, "1", "small", out=PASS)
    assert state(store) == "not_run_again"
    check(store, "1", "odd", out=PASS)
    assert state(store) == "pass"


def test_the_same_file_under_another_label_is_not_the_last_good_version(store):
    check(store, "1", code="sound", out=PASS)
    check(store, None, "small", code="wrong", out=PASS)
    check(store, "2", code="wrong", out=FAIL)
    found = onset(store)
    assert (found.last_good.labels, found.between, found.confirmed) == ({"commit": "1"}, 1, True)


def test_a_blind_cell_of_an_earlier_version_has_not_passed():
    where = {"op": "add", "place": "npu", "dtype": "float32", "order": 0, "kind": "job", "run_id": "a"}
    assert CellRecord(**where, verdict="pass", counts={"pass": 1}, blind=1, superseded=True).state == "blind"


def test_a_job_with_no_elements_clears_its_own_failure_and_is_not_green(store):
    def judged(shape):
        with Pool() as pool:
            job = {"op": "add", "order": 0, "inputs": {name: {"shape": shape} for name in "xy"}, "places": ["cpu"]}
            (result,) = run_check(job, pool, Limits()).result.results
        return result.model_dump(exclude={"place", "order", "tensor", "ran"})

    check(store, "1", "empty", out={"verdict": "error"})
    check(store, "2", "empty", out=judged([0, 3]))
    assert state(store) == "blind"
    check(store, "2", "small", out=judged([2, 3]))
    assert state(store) == "pass"
