"""Too many jobs, too much memory, too little disk."""

import base64
import itertools
import json
import resource
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import event

from crossplace import Client, ServiceError
from crossplace.service.config import Limits
from crossplace.service.scheduling.executor import LocalExecutor
from crossplace.service.scheduling.scheduler import Scheduler
from crossplace.service.store.store import Store
from crossplace.service.web.app import create_app

JOB = {"op": "tanh", "order": 0, "places": ["cpu"]}


def metric(service, name, **labels):
    samples = (
        sample
        for family in text_string_to_metric_families(service.http.get("/metrics").text)
        for sample in family.samples
    )
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def test_32_clients_at_once_are_all_served(service):
    def client(number):
        with httpx.Client(base_url=service.url, timeout=200, trust_env=False) as http:
            job = JOB | {"labels": {"suite": "crowd"}}
            answers = [http.post("/v1/jobs", json=job | {"seed": 8 * number + i}) for i in range(8)]
            return [*answers, http.get("/"), *(http.get(f"{a.headers['Location']}?wait=200") for a in answers)]

    before = metric(service, "crossplace_runs_ended_total", kind="job", verdict="pass")
    with ThreadPoolExecutor(32) as threads:
        answers = [answer for found in threads.map(client, range(32)) for answer in found]
    assert {answer.status_code for answer in answers} == {200, 202}
    assert len(service.http.get("/v1/jobs?label=suite=crowd&verdict=pass&limit=500").json()["jobs"]) == 256
    assert metric(service, "crossplace_runs_ended_total", kind="job", verdict="pass") >= before + 256


def test_a_key_makes_repeated_posts_one_job(service, database):
    def post(job=JOB, route="/v1/jobs"):
        return httpx.post(service.url + route, json=job, headers={"Idempotency-Key": "build 7"}, timeout=200)

    with ThreadPoolExecutor(8) as threads:
        (location,) = {answer.headers["Location"] for answer in threads.map(lambda _: post(), range(8))}
    ended = service.http.get(f"{location}?wait=200").json()
    assert (post().status_code, post().json()) == (200, ended)
    assert post(JOB | {"seed": 1}).json()["field"] == "Idempotency-Key"


def test_a_full_queue_says_when_to_come_back(start_service, gate):
    service, gated = start_service("--place", gate.file, "--limit", "max_queued=2"), JOB | {"places": ["gated"]}
    keyed = {"json": gated, "headers": {"Idempotency-Key": "first"}}
    first, _ = service.http.post("/v1/jobs", **keyed), service.submit(**gated)
    full = service.http.post("/v1/jobs", json=JOB)
    assert (full.status_code, full.headers["Retry-After"].isdecimal()) == (429, True)
    assert "max_queued" in full.json()["message"]
    assert service.http.post("/v1/jobs", **keyed).json()["id"] == first.json()["id"]
    assert metric(service, "crossplace_runs_unfinished", kind="job") == 2
    assert metric(service, "crossplace_http_requests_total", route="post_job", status="429") == 1
    with Client(service.url, patience=0) as hasty, pytest.raises(ServiceError, match="429"):
        hasty.submit(JOB)

    with Client(service.url) as patient, ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(patient.check, JOB)
        service.logged("status=429", times=3)
        gate.open()
        assert waiting.result().verdict == "pass"


GREEDY = """
import mmap, time
import numpy as np

RESERVED = mmap.mmap(-1, 2**31)  # as CUDA and JAX do: address space that is never touched

def tanh(x):
    if x.size == 3:
        held = np.ones(2**26)
        time.sleep(3600)
    return np.tanh(x)
"""


def test_passing_the_memory_limit_is_an_error_of_that_case_alone(check_on):
    check = check_on("greedy.py", GREEDY, memory_limit=400 * 2**20)
    results = [check.results(op="tanh", order=0, inputs={"x": [0.5] * size})["out"] for size in (2, 3, 2)]
    assert [result.verdict for result in results] == ["pass", "error", "pass"]
    assert "memory limit of 400 MiB" in results[1].detail


def npy(header, version=1, claimed=None):
    size = struct.pack("<H" if version == 1 else "<I", claimed or len(header))
    content = b"\x93NUMPY" + bytes([version, 0]) + size + header.encode()
    return json.dumps(JOB | {"inputs": {"x": {"npy": base64.b64encode(content).decode()}}})


def header(shape, descr="'<f4'"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"


def test_what_is_past_the_limits_is_refused_under_a_memory_cap(start_service):
    service = start_service("--limit", "max_request_bytes=4000000")
    assert service.check(**JOB)["verdict"] == "pass"
    process = psutil.Process(service.process.pid)
    cap = process.memory_info().data + 2**27
    process.rlimit(resource.RLIMIT_DATA, (cap, cap))
    past_the_limits = {
        "a body of 100 times the limit": itertools.repeat(b" " * 2**16, 6000),
        "a shape": json.dumps(JOB | {"inputs": {"x": {"shape": [10**6, 10**6]}}}),
        "a product": json.dumps({"op": "matmul", "inputs": {"x": {"shape": [10**6, 1]}, "y": {"shape": [1, 10**6]}}}),
        "an npy shape": npy(header((10**6, 10**6))),
        "an npy shape within the limit, with no data": npy(header((10**8,))),
        "an npy item": npy(header((1,), "('<f4', (30000, 10000))")),
        "an npy header's length": npy(header((1,)), version=2, claimed=2**32 - 1),
        "a long npy header": npy(header((1,) * 10**5), version=2),
        "a nested npy header": npy("(" * 5000),
        "a deep npy header": npy("-" * 9000 + "1"),
        "nested lists": "[" * 10**6,
        "nested jobs": '{"after": [' * 10**5,
        "axes": json.dumps(JOB)[:-1] + ', "inputs": {"x": ' + "[" * 150 + "1" + "]" * 150 + "}}",
        "a wide string among numbers": json.dumps(JOB | {"inputs": {"x": ["x" * 10**6, *[0] * 10**5]}}),
    }
    for what, body in past_the_limits.items():
        answer = service.http.post("/v1/jobs", content=body)
        assert answer.status_code == 422, what
    assert service.check(**JOB)["verdict"] == "pass"


@pytest.fixture
def served(tmp_path):
    store = Store(str(tmp_path / "jobs.db"))
    scheduler = Scheduler(store, LocalExecutor([], Limits()))
    with TestClient(create_app(scheduler), "http://localhost") as http:
        yield http, scheduler


def test_the_last_of_the_disk_is_kept_for_the_verdicts_of_jobs_already_taken(start_service, gate):
    first = start_service("--place", gate.file)
    taken = first.submit(**JOB | {"places": ["gated"]})
    first.close()
    gate.open()
    service = start_service("--place", gate.file, "--limit", "min_free_disk=1000PB")
    refused = service.http.post("/v1/jobs", json=JOB)
    assert (refused.status_code, "crossplace prune" in refused.json()["message"]) == (507, True)
    assert service.report(taken)["verdict"] == "pass"
    assert service.http.get(f"/v1/jobs/{taken}/tensors").json() == {}
    assert service.http.get(f"/jobs/{taken}").status_code == 200


def test_a_database_that_cannot_grow_refuses_jobs_and_loses_none(served, tmp_path, caplog):
    http, scheduler = served
    pages = {"most": 1}  # SQLite raises this to the pages in use, and then answers as it does on a full disk

    def large(**fields):
        return http.post("/v1/jobs", json=JOB | {"order": 3, "inputs": {"x": [0.5] * 5000}} | fields)

    taken = large(steps=50).json()["id"]

    @event.listens_for(scheduler.store.engine, "checkout")
    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages['most']}")

    assert large().status_code == 507
    while "waiting for the database" not in caplog.text:
        assert http.get(f"/v1/jobs/{taken}?wait=0.1").json()["state"] in ("queued", "running")
    pages["most"] = 10**9
    assert http.get(f"/v1/jobs/{taken}?wait=200").json()["verdict"] == "pass"
    assert [job["id"] for job in http.get("/v1/jobs").json()["jobs"]] == [taken]
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_prune_frees_a_running_services_tensors_and_keeps_its_pages(guarded, crossplace):
    with Client(guarded.url, token=guarded.tokens["write"]) as client:
        job = client.check(JOB)
        assert "leaving 0" in crossplace("prune", "--max-size", "0", "--db", guarded.db).stdout
        with pytest.raises(ServiceError, match="pruned"):
            client.tensor(job.id, "cpu", "out")
        assert client.report(job.id) == job
        assert client.summaries(job.id)
        assert client.tensor(client.check(JOB).id, "cpu", "out").size
