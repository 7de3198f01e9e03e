"""However a command or a sweep ends, it says why, and keeps what it found."""

import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from xml.etree import ElementTree

import psutil
import pytest
from processes import CROSSPLACE, Service, clean_environment, is_alive, until

from crossplace import Refused
from crossplace.service.store.store import Store

# Every result is wrong, and the kernel hangs once the sweep has judged some.
WRONG_THEN_HUNG = """
import itertools, os, pathlib, time
DTYPES, calls = ["float32"], itertools.count()

def tanh(x):
    if next(calls) == 1:
        pathlib.Path(f"{__file__}-{os.getpid()}").touch()
        time.sleep(3600)
    return x * 0 + 7

def square(x): return x * x
"""


@pytest.fixture
def kernel(tmp_path):
    (file := tmp_path / "mine.py").write_text(WRONG_THEN_HUNG)
    return file


def hung_process(kernel):
    return psutil.Process(int(until(lambda: next(kernel.parent.glob("mine.py-*"), None)).name.partition("-")[2]))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_an_interrupted_sweep_prints_and_writes_what_it_found(kernel, tmp_path, stop):
    command = [CROSSPLACE, "sweep", "--op", "tanh", "--place", kernel, "--junit", "out.xml", "--save", "found"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=clean_environment(), **pipes) as sweep:
        place = hung_process(kernel)
        sweep.send_signal(stop)
        output = sweep.communicate()[0]
    assert sweep.returncode == 128 + stop and not is_alive(place)
    assert "out is wrong" in output and "cancelled" in output and "Traceback" not in output
    assert ElementTree.parse(tmp_path / "out.xml").getroot().get("failures") == "1"
    assert json.loads(next(tmp_path.glob("found/*.json")).read_text())["op"] == "tanh"


def test_an_interrupted_check_cancels_its_job_on_the_service(start_service, gate):
    service = start_service("--place", gate.file)
    command = [CROSSPLACE, "check", "--op", "tanh", "--place", "gated", "--server", service.url]
    with subprocess.Popen(command, env=clean_environment()) as check:
        place = psutil.Process(gate.wait_until_entered())
        time.sleep(1)  # the job may start before the command has read its id
        check.send_signal(signal.SIGINT)
    assert check.returncode == 130
    assert [job["state"] for job in service.http.get("/v1/jobs").json()["jobs"]] == ["cancelled"]
    until(lambda: not is_alive(place))


@pytest.mark.parametrize("where", ["one machine", "a lab"])
def test_cancelling_a_sweep_stops_its_kernel_and_keeps_its_failures(request, start_service, kernel, where):
    if where == "a lab":
        lab = request.getfixturevalue("new_lab")
        service = lab.start_service()
        lab.start_workers(["--place", kernel])
    else:
        service = start_service("--place", kernel)
    location = service.http.post("/v1/sweeps", json={"ops": ["tanh"], "places": ["mine"]}).headers["Location"]
    place = hung_process(kernel)
    answer = service.http.post(f"{location}/cancel").json()
    until(lambda: not is_alive(place))
    findings = until(lambda: service.http.get(location).json()["findings"]) if where == "a lab" else answer["findings"]
    assert (answer["state"], [(f["op"], f["verdict"]) for f in findings]) == ("cancelled", [("tanh", "fail")])
    assert service.http.get(location.replace("/v1", "")).status_code == 200
    assert service.sweep(ops=["square"], places=["mine"])["verdict"] == "pass"


def test_a_file_that_is_slow_to_import_shows_as_starting(start_service, tmp_path):
    waits = f"import os, time, crossplace\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)\n"
    (tmp_path / "slow.py").write_text(
        waits + "@crossplace.op\ndef twice(x): return x + x\ndef twice_forward(x): return 2 * x"
    )
    service = start_service("--place", tmp_path / "slow.py")
    assert [service.http.get(page).status_code for page in ("/", "/new", "/v1/ops")] == [200] * 3
    assert service.places()["slow"]["starting"] and ">starting<" in service.http.get("/places").text
    (tmp_path / "go").touch()
    assert service.check(op="twice", order=0, places=["slow"])["verdict"] == "pass"
    until(lambda: service.places()["slow"]["available"] and "twice" in service.http.get("/v1/ops").text)


def test_a_second_service_on_a_database_is_refused(request, database, crossplace, gate, tmp_path):
    db = request.getfixturevalue("postgres").new_database() if database == "postgresql" else tmp_path / "jobs.db"
    with closing(Service(tmp_path, "--db", db, "--place", gate.file)) as first:
        job_id = first.submit(op="tanh", order=0, places=["gated"])
        gate.wait_until_entered()
        second = crossplace("serve", "--port", "0", "--db", db)
        assert second.returncode == 2 and "another service" in second.stderr
        gate.open()
        assert first.report(job_id)["verdict"] == "pass"


def test_an_old_sqlite_is_refused_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(Refused, match=r"SQLite 3\.35"):
        Store(str(tmp_path / "jobs.db"))


@pytest.mark.parametrize(
    ("planted", "said", "status"),
    [
        ("import crossplace.cli.exits; sys.platform = 'win32'", "Windows", 2),
        ("from crossplace.service.check import run; run.check_plan = lambda *_, **__: 1 / 0", "ZeroDivisionError", 2),
        ("from crossplace.service.check import run; run.check_plan = lambda *_, **__: bytes(2**60)", "memory", 2),
        # The thread that sends the case to the place's process has no memory to copy it into.
        ("from crossplace.kernels.case import Tensor; Tensor.__reduce__ = lambda _: bytes(2**60)", "memory", 1),
    ],
)
def test_a_command_ends_with_the_cause_and_no_traceback(planted, said, status):
    script = f"import sys; {planted}; from crossplace.cli import main; main()"
    command = [sys.executable, "-c", script, "check", "--op", "tanh", "--place", "cpu"]
    done = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert done.returncode == status and said in done.stderr and "Traceback" not in done.stderr


def test_a_required_attribute_is_listed_as_such(crossplace):
    listed = crossplace("ops", "reshape").stdout
    assert "shape (required)" in listed and "null" not in listed
