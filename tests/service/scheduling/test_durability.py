"""Every acknowledged job ends once, whatever happens to its place or to the service."""

import signal
import socket
from contextlib import ExitStack

import pytest
from processes import is_alive, until

GATED = {"op": "tanh", "order": 0, "places": ["cpu", "gated"]}
SWEEP = {"ops": ["relu", "tanh"], "dtypes": ["float32"], "order": 0, "places": ["cpu", "gated"], "effort": "quick"}


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda stop: stop.name)
def test_unfinished_jobs_resume_and_finished_ones_stay(start_service, gate, stop):
    first = start_service("--place", gate.file)
    finished = first.check(op="tanh", order=3, places=["cpu", "xpu"])
    tensor = f"/v1/jobs/{finished['id']}/tensors/xpu/x@grad3"
    content = first.http.get(tensor).raise_for_status().content
    unfinished = [first.submit(**GATED) for _ in range(5)]
    gate.wait_until_entered()
    with socket.create_connection(("127.0.0.1", first.http.base_url.port)) as waiter:
        waiter.sendall(f"GET /v1/jobs/{unfinished[0]}?wait=3600 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
        first.http.get("/healthz")  # by now the waiter's request has been read
        places = first.place_processes()
        first.process.send_signal(stop)
        status = first.process.wait(60)
        if stop == signal.SIGTERM:
            assert (status, waiter.recv(12)) == (0, b"HTTP/1.1 200")
            assert "Traceback" not in first.log.read_text()
    until(lambda: not any(map(is_alive, places)))

    gate.open()
    second = start_service("--place", gate.file)
    for job_id in unfinished:
        results = second.report(job_id)["results"]
        assert [(r["place"], r["verdict"]) for r in results] == [("cpu", "pass"), ("gated", "pass")]
    assert second.report(finished["id"]) == finished
    assert second.http.get(tensor).content == content


def test_a_job_whose_place_is_gone_after_a_restart_ends_in_error(start_service, gate):
    first = start_service("--place", gate.file)
    job_id = first.submit(**GATED)
    first.process.kill()
    first.process.wait(60)
    report = start_service().report(job_id)
    assert report["verdict"] == "error"
    assert "gated" in report["results"][0]["detail"]


def test_a_hung_place_and_its_waiting_clients_hold_up_no_other_job(start_service, gate):
    service = start_service("--place", gate.file)
    stuck = [service.submit(**GATED) for _ in range(70)]  # more than there are threads
    gate.wait_until_entered()
    with ExitStack() as waiters:
        for job_id in stuck:
            waiter = waiters.enter_context(socket.create_connection(("127.0.0.1", service.http.base_url.port)))
            waiter.sendall(f"GET /v1/jobs/{job_id}?wait=3600 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
        assert service.check(op="tanh", places=["cpu"])["verdict"] == "pass"
        assert "gated" in [place["name"] for place in service.http.get("/v1/places").json()]
        assert [service.report(job_id, wait=0.01)["state"] for job_id in (stuck[0], stuck[-1])] == ["running", "queued"]
        gate.open()
        assert service.report(stuck[-1])["verdict"] == "pass"


def test_cancelled_jobs_stay_cancelled(start_service, gate):
    service = start_service("--place", gate.file)
    running, *others, queued = [service.submit(**GATED) for _ in range(4)]
    gate.wait_until_entered()
    for job_id in (running, queued):
        assert service.http.post(f"/v1/jobs/{job_id}/cancel").json()["state"] == "cancelled"
    gate.open()
    assert [service.report(job_id)["verdict"] for job_id in others] == ["pass", "pass"]
    for job_id in (running, queued):
        report = service.report(job_id)
        assert (report["state"], report["verdict"], report["results"]) == ("cancelled", None, [])


def test_a_stuck_sweep_shows_its_progress_holds_up_no_job_and_can_be_cancelled(start_service, tmp_path):
    entered, kernel = tmp_path / "entered", tmp_path / "gated.py"
    kernel.write_text(
        "import numpy, time\ndef square(x):\n    return x * x\n"
        f"def tanh(x):\n    open({str(entered)!r}, 'w')\n    time.sleep(3600)\n"
    )
    service = start_service("--place", kernel)
    posted = service.http.post("/v1/sweeps", json=SWEEP | {"ops": ["square", "tanh"], "places": ["gated"]})
    assert (posted.status_code, posted.json()["state"]) == (202, "queued")
    location = posted.headers["Location"]
    while not entered.exists():
        assert service.http.get(location, params={"wait": 0.05}).json()["state"] in ("queued", "running")

    assert service.check(op="square", order=0, places=["gated"])["verdict"] == "pass"
    running = service.http.get(location).json()
    assert (running["state"], running["verdict"], running["progress"]["total"]) == ("running", None, 2)
    cancelled = service.http.post(f"{location}/cancel").json()
    assert (cancelled["state"], cancelled["verdict"], cancelled["progress"]["done"]) == ("cancelled", None, 1)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=lambda stop: stop.name)
def test_an_unfinished_sweep_resumes(start_service, gate, stop):
    first = start_service("--place", gate.file)
    location = first.http.post("/v1/sweeps", json=SWEEP).headers["Location"]
    gate.wait_until_entered()
    first.process.send_signal(stop)
    first.process.wait(60)

    gate.open()
    report = start_service("--place", gate.file).http.get(location, params={"wait": 200}).json()
    assert (report["state"], report["verdict"], report["findings"]) == ("done", "pass", [])
    assert sorted((cell["op"], cell["place"], cell["verdict"]) for cell in report["cells"]) == [
        ("relu", "cpu", "pass"),
        ("relu", "gated", "skipped"),
        ("tanh", "cpu", "pass"),
        ("tanh", "gated", "pass"),
    ]
