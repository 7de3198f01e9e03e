"""Cases on the wire, and the places that workers announced."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from crossplace.kernels.catalogue import BUILT_IN, built_in
from crossplace.kernels.generate.planner import Planner
from crossplace.service.check.plan import plan_job
from crossplace.service.check.runner import Runner
from crossplace.service.config import Limits
from crossplace.service.lab.messages import Call, Reply, unavailable
from crossplace.service.lab.roster import Roster
from crossplace.service.lab.uplink import Uplink
from crossplace.service.schemas.packing import pack, unpack
from crossplace.service.schemas.parsing import parse_job, parse_sweep
from crossplace.service.schemas.sent_cases import SentCase
from crossplace.service.store.store import Store
from crossplace.service.sweep.part_run import run_part
from crossplace.service.sweep.parts import Part
from crossplace.service.sweep.plan import plan_sweep
from crossplace.workers.place import PlaceDescription


def case_of(**job):
    return plan_job(parse_job(job), Limits(), ["cpu"]).case


def packed(case):
    return bytearray().join(pack(SentCase.of(case)))


def contents(case):
    tensors = {
        name: (t.layout, t.array().dtype, t.array().shape, t.array().tobytes()) for name, t in case.tensors.items()
    }
    return case.program, repr(case.program.steps), case.dtype, tensors


def test_every_ops_example_and_hard_cases_arrive_as_they_were():
    cases = [case_of(op=name) for name in built_in()]
    cases += [
        traced_case.case()
        for traced_case in Planner(built_in()["softmax"], "bfloat16", 1, None, "quick", 0).traced_cases()
    ]
    cases += [
        case_of(op="flatten", dtype="int64", inputs={"x": {"shape": [2, 2], "fill": "constant", "value": 2**62 + 1}}),
        case_of(op="tanh", inputs={"x": {"shape": [3], "fill": "constant", "value": "nan"}}),
    ]
    for case in cases:
        assert contents(unpack(SentCase, packed(case)).rebuilt(BUILT_IN)) == contents(case)


def test_a_host_that_draws_other_values_says_so():
    sent = SentCase.of(case_of(op="tanh"))
    sent.tensors["x"].key = (1, "x")
    with pytest.raises(ValueError, match="draws other values for x"):
        sent.rebuilt(BUILT_IN)


def test_a_generated_input_travels_as_its_seed():
    assert len(packed(case_of(op="square", inputs={"x": {"shape": [1000, 1000]}}))) < 2000


def test_a_changed_bit_is_noticed():
    message = packed(case_of(op="tanh", inputs={"x": [1] * 10_000}))
    message[len(message) // 2] ^= 1
    with pytest.raises(ValueError, match="damaged"):
        unpack(SentCase, message)


def test_a_place_that_the_first_release_stored_is_still_known(tmp_path):
    about = {"name": "xpu", "available": True, "reason": "", "emulated": True, "dtypes": ["float32"], "ops": None}
    about |= {"ran": {"mode": "int16"}, "economy": "int16", "broken": False, "partial": False, "attributes": {}}
    about |= {"users_code": False, "compiles": False, "formulas": []}
    with closing(Store(str(tmp_path / "lab.db"))) as store:
        store.announced.keep("xpu", {"about": about, "host": "rack1", "argument": None, "served": True})
        place = Roster(store.announced, Limits()).describe("xpu")
    assert (place.available, place.dtypes, place.relaxation) == (True, ("float32",), "int16")


def test_workers_may_announce_one_place_at_the_same_moment(postgres, tmp_path):
    with closing(Store(postgres.new_database(), tmp_path)) as store, ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda _: store.announced.keep("board", {"host": "a"}), range(80)))
        assert [about for about, _ in store.announced.recent(60)] == [{"host": "a"}]


def test_an_op_of_a_library_whose_host_went_away_is_untested(check, monkeypatch):
    pool = check.pool
    sweep = parse_sweep({"places": ["xpu"], "dtypes": ["float32"], "effort": "quick", "order": 0})
    plan = plan_sweep(sweep, Limits(), pool.names, pool.catalogue)
    part = Part("key", "tanh", {"xpu": pool.describe("xpu")}, [])
    gone = Reply(about=unavailable(pool.describe("xpu"), "its host has gone"))
    with ThreadPoolExecutor() as threads:
        monkeypatch.setattr(pool, "submit", lambda _, cases, options: threads.submit(gone.outcomes, len(cases)))
        report, _ = run_part(part, plan, Runner(pool, lambda: False), lambda report: None)
    assert [(each.op, each.reason) for each in report.untested] == [("tanh", "its host has gone")]


def test_a_call_is_made_again_if_its_reply_was_lost_but_not_after_a_poll_that_failed():
    reply = Reply(about=PlaceDescription("board"))
    waiting = httpx.Response(202, headers={"Location": "tasks/a/calls/b"})
    script = [waiting, httpx.Response(502), httpx.Response(204), httpx.Response(200, content=b"".join(pack(reply)))]
    methods, uplink = [], Uplink("http://service", None)
    uplink._http = httpx.Client(
        transport=httpx.MockTransport(lambda asked: methods.append(asked.method) or script.pop(0))
    )
    assert uplink.call("a", lambda: False, Call(place="board", kind="job")) == reply
    assert methods == ["POST", "GET", "GET", "POST"]
