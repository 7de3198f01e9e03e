"""A service and workers that share nothing but PostgreSQL's, Redis's and the service's sockets."""

import json
import shutil
import socket
from base64 import b64decode
from contextlib import closing
from pathlib import Path

import pytest
from processes import Worker, is_alive, until
from redis import Redis

from crossplace.service.store.store import Store

ROOT = Path(__file__).parents[3]
GATED = {"op": "tanh", "order": 0, "places": ["gated"]}


def test_the_core_jobs_get_the_same_results_through_two_workers(one_machine, lab):
    assert [lab.service.places()[name]["ran"]["host"] for name in ("cpu", "xpu")] == [socket.gethostname()] * 2
    paths = [*(ROOT / "tests/jobs/core").glob("*.json"), ROOT / "tests/jobs/ops/adam_ten_steps.json"]
    for path in sorted(paths):
        posts = [service.http.post("/v1/jobs", content=path.read_bytes()) for service in (one_machine, lab.service)]
        alone, shared = (
            service.report(post.json()["id"]) | {"id": ""} if post.is_success else post.json()
            for service, post in zip((one_machine, lab.service), posts)
        )
        assert shared == alone, path.name


def test_a_sweep_finds_the_same_on_a_worker(swept_machine, swept_lab):
    def findings(service):
        return [finding | {"job_id": None} for finding in service.old["findings"] + service.new["findings"]]

    assert findings(swept_lab) == findings(swept_machine)
    assert swept_lab.new["cells"] == swept_machine.new["cells"]


def test_large_tensors_reach_a_worker_and_come_back(one_machine, lab):
    values = [[(7 * row + column) % 11 for column in range(200)] for row in range(100)]
    job = {"op": "square", "dtype": "bfloat16", "inputs": {"x": {"data": values, "layout": "transposed"}}}
    routes = [f"/v1/jobs/{service.check(**job)['id']}/tensors" for service in (one_machine, lab.service)]
    for tensor in ("cpu/out", "xpu/x@grad", "reference/x", "budget/out"):
        alone, shared = (s.http.get(f"{route}/{tensor}") for s, route in zip((one_machine, lab.service), routes))
        assert shared.raise_for_status().content == alone.content


def test_a_place_outlives_a_stopped_worker_and_nothing_waits_for_ever_on_a_lost_one(new_lab, gate):
    service = new_lab.start_service("--limit", "host_timeout=4", "--limit", "host_wait=8")
    first, second = new_lab.start_workers(["--place", gate.file], ["--place", gate.file])
    job_id = service.submit(**GATED)
    running = gate.wait_until_entered()
    first, second = sorted((first, second), key=lambda worker: running not in [p.pid for p in worker.place_processes()])
    places = first.place_processes()
    first.process.terminate()
    assert first.process.wait(60) == 0
    until(lambda: not any(map(is_alive, places)))

    gate.wait_until_entered()  # on the other worker
    second.kill()
    lost = service.report(job_id)["results"][0]
    assert lost["verdict"] in ("error", "skipped")  # the latter if that worker was its judge too
    assert "has been gone for more than 8 s" in lost["detail"]
    assert service.check(**GATED)["verdict"] == "skipped"
    assert service.check(**GATED, require=["gated"])["verdict"] == "error"
    assert service.sweep(ops=["tanh"], places=["gated"])["verdict"] == "skipped"
    assert not service.places()["gated"]["available"]


def test_a_call_waits_as_json_survives_the_brokers_loss_and_passes_a_stuck_sweep(new_lab, gate):
    service = new_lab.start_service()
    (worker,) = new_lab.start_workers(["--place", gate.file])
    worker.close()
    job_id = service.submit(op="square", order=0, places=["gated"], inputs={"x": {"shape": [300, 300]}})
    with Redis.from_url(new_lab.broker) as broker:
        message = json.loads(until(lambda: broker.lindex("crossplace.place.job.gated", 0)))
        broker.flushdb()
    assert message["content-type"] == "application/json"
    order = json.loads(b64decode(message["body"]))[0][2]
    assert (order["inline"], order["digest"]) == ("", None)  # a generated input goes as its seed
    new_lab.start_workers(["--place", gate.file])
    assert service.report(job_id)["verdict"] == "pass"

    service.http.post("/v1/sweeps", json={"ops": ["tanh"], "places": ["gated"]}).raise_for_status()
    gate.wait_until_entered()
    assert service.check(op="square", order=0, places=["gated"])["verdict"] == "pass"


def test_a_custom_op_runs_where_its_file_is_and_a_worker_needs_its_token(new_lab, tmp_path):
    with closing(Store(new_lab.db, tmp_path / "crossplace-data")) as store:
        token = store.tokens.create("hosts", "worker")
    example = ROOT / "examples" / "custom_op.py"
    service = new_lab.start_service("--require-token", "--formulas", example, token=token)
    flags = ["--place", shutil.copy(example, tmp_path), "--token", token]
    stranger = Worker(tmp_path, "--broker", new_lab.broker, "--place", "cpu")
    workers = new_lab.start_workers(flags, ["--place", "xpu", "--token", token])
    assert stranger.process.wait(120) == 2
    assert "needs a token" in stranger.log.read_text()

    op = next(op["name"] for op in service.http.get("/v1/ops").json() if op["family"] == "custom")
    results = service.check(op=op, order=0, places=["cpu", "custom_op", "xpu:tf32"])["results"]
    assert [(r["verdict"], r["emulated"]) for r in results] == [("pass", False), ("pass", False), ("skipped", True)]
    assert "--formulas" in results[2]["detail"]

    with closing(Store(new_lab.db, tmp_path / "crossplace-data")) as store:
        store.tokens.revoke("hosts")
    assert [worker.process.wait(120) for worker in workers] == [2, 2]


@pytest.mark.parametrize("path", ["bundles/" + "0" * 64, "bundles/notes.txt", "hosts/a"])
def test_a_damaged_message_from_a_host_is_refused(lab, path):
    assert lab.service.http.put(f"/lab/{path}", content=b"damaged").status_code == 422
    assert not any(file.read_bytes() == b"damaged" for file in lab.folder.glob("crossplace-data/transit/*"))


def test_a_worker_of_another_release_is_turned_away(lab):
    beat = {"version": "0.0.1", "offers": [], "tasks": [], "listening": True}
    assert "0.0.1" in lab.service.http.put("/lab/hosts/old", json=beat).json()["message"]
