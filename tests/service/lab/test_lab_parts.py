"""Cases on the wire, and the record of who has which task."""

from contextlib import closing

import pytest

from crossplace.kernels.catalogue import BUILT_IN, built_in
from crossplace.kernels.generate.planner import Planner
from crossplace.service.check.plan import plan_job
from crossplace.service.config import Limits
from crossplace.service.lab.cases import SentCase
from crossplace.service.lab.dispatch import MAX_LOSSES, Dispatch, Task
from crossplace.service.lab.parcels import Parcel, seal, unseal
from crossplace.service.lab.roster import Roster
from crossplace.service.lab.transit import Transit
from crossplace.service.schemas.parsing import parse_job
from crossplace.service.store.store import Store


def case_of(**job):
    return plan_job(parse_job(job), Limits(), ["cpu"]).case


def contents(case):
    tensors = {
        name: (t.layout, t.array().dtype, t.array().shape, t.array().tobytes()) for name, t in case.tensors.items()
    }
    return case.program, repr(case.program.steps), case.dtype, tensors


def test_every_ops_example_and_hard_cases_arrive_as_they_were(tmp_path):
    cases = [case_of(op=name) for name in built_in()]
    cases += [
        traced_case.case()
        for traced_case in Planner(built_in()["softmax"], "bfloat16", 1, None, "quick", 0).traced_cases()
    ]
    cases += [
        case_of(op="flatten", dtype="int64", inputs={"x": {"shape": [2, 2], "fill": "constant", "value": 2**62 + 1}}),
        case_of(op="tanh", inputs={"x": {"shape": [3], "fill": "constant", "value": "nan"}}),
    ]
    shelf = Transit(tmp_path / "transit")
    for case in cases:
        parcel = Parcel.model_validate_json(seal(SentCase.of(case), shelf).model_dump_json())
        assert contents(unseal(SentCase, parcel, shelf).rebuilt(BUILT_IN)) == contents(case)


def test_a_host_that_draws_other_values_says_so():
    sent = SentCase.of(case_of(op="tanh"))
    sent.tensors["x"].key = (1, "x")
    with pytest.raises(ValueError, match="draws other values for x"):
        sent.rebuilt(BUILT_IN)


def test_a_bundle_is_checked_and_kept_only_while_a_task_needs_it(tmp_path, monkeypatch):
    shelf = Transit(tmp_path / "transit")
    needed, spent = (seal(SentCase.of(case_of(op="tanh", inputs={"x": [n] * 10_000})), shelf) for n in (1, 2))
    monkeypatch.setattr("crossplace.service.lab.transit._GRACE", -1)
    shelf.tidy({needed.digest})
    assert [shelf.path(parcel.digest).exists() for parcel in (needed, spent)] == [True, False]
    shelf.path(needed.digest).write_bytes(bytes(40_000))
    with pytest.raises(ValueError, match="damaged"):
        unseal(SentCase, needed, shelf)


def task(**fields):
    return Task("judge", Parcel(), lambda _: "queue", **fields)


def test_a_repeated_message_is_one_hosts_and_only_its_answer_counts():
    dispatch = Dispatch(lease=3600)
    judge = dispatch.add(task())
    assert [dispatch.claim(judge.id, host) for host in "aba"] == [True, False, True]
    call = dispatch.add(task(parent=judge.id), "a")
    dispatch.release("a")
    assert (call.answer.result(0), dispatch.renew("a", [judge.id])) == (None, [judge.id])
    assert dispatch.to_send() == [("queue", judge)]
    assert dispatch.claim(judge.id, "b")
    assert dispatch.add(task(parent=judge.id), "a") is None
    for host in "ab":
        dispatch.finish(judge.id, host, Parcel(message=host))
    assert judge.answer.result(0).message == "b"


def test_a_task_that_keeps_losing_its_host_is_given_up():
    dispatch = Dispatch(lease=-1)
    fatal = dispatch.add(task())
    for host in range(MAX_LOSSES):
        assert dispatch.to_send() == [("queue", fatal)]
        assert dispatch.claim(fatal.id, str(host))
    assert dispatch.to_send() == []
    assert "were lost" in fatal.answer.result(0).failure


def test_a_place_that_the_first_release_stored_is_still_known(tmp_path):
    about = {"name": "xpu", "available": True, "reason": "", "emulated": True, "dtypes": ["float32"], "ops": None}
    about |= {"ran": {"mode": "int16"}, "economy": "int16", "broken": False, "partial": False, "attributes": {}}
    about |= {"users_code": False, "compiles": False, "formulas": []}
    with closing(Store(str(tmp_path / "lab.db"))) as store:
        store.announced.keep("xpu", {"about": about, "host": "rack1", "argument": None, "served": True})
        place = Roster(store.announced, Limits()).describe("xpu")
    assert (place.available, place.dtypes, place.relaxation) == (True, ("float32",), "int16")
