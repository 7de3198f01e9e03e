"""Jobs are posted while processes are killed. Set FAULT_RUN_JOBS=500 for the long run, and add -s for its figures."""

import itertools
import json
import os
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path

import pytest
from backing import free_port
from processes import Service, until

from crossplace import Client

JOBS = int(os.environ.get("FAULT_RUN_JOBS", "60"))
JOBS_PER_FAULT = 12 if JOBS < 500 else 25

BOARD = """
import os, pathlib, time
import numpy as np

def tanh(x):
    busy = pathlib.Path(__file__).with_name(f"busy-{os.getpid()}")
    busy.touch()
    while busy.with_name("hold").exists():
        time.sleep(0.02)
    busy.unlink(missing_ok=True)
    return np.tanh(x) if x.size < 100 else np.zeros_like(x)
"""
ON_BOARD = {"op": "tanh", "order": 0, "places": ["cpu", "board"]}
OUTLIER = json.loads((Path(__file__).parents[2] / "jobs" / "core" / "xpu_matmul_outlier.json").read_text())
KINDS = [  # each with its verdict by place
    (ON_BOARD, {"cpu": "pass", "board": "pass"}),
    (ON_BOARD | {"inputs": {"x": {"shape": [20_000]}}}, {"cpu": "pass", "board": "fail"}),
    (OUTLIER | {"places": ["cpu", "xpu"]}, {"cpu": "pass", "xpu": "warn"}),
    ({"op": "softmax", "order": 2, "places": ["cpu"]}, {"cpu": "pass"}),
]


class LocalExecutor:
    def __init__(self, folder):
        self.folder, self.board = folder, folder / "board.py"
        self.board.write_text(BOARD)
        self.flags, self.faults = ["--port", free_port()], [self.kill_a_place, self.kill_the_service]

    def start_service(self):
        self.service = Service(self.folder, *self.flags, "--place", self.board)

    def board_host(self):
        return self.service

    def busy_place(self):
        def found():
            places = self.board_host().place_processes()
            return next((place for place in places if (self.folder / f"busy-{place.pid}").exists()), None)

        return until(found)

    def kill_a_place(self):
        self.busy_place().kill()

    def kill_the_service(self):
        self.service.kill()
        self.start_service()

    def close(self):
        self.service.close()


class TwoWorkers(LocalExecutor):
    def __init__(self, lab, postgres, redis):
        super().__init__(lab.folder)
        self.lab, self.postgres, self.redis = lab, postgres, redis
        self.flags += ["--limit", "host_timeout=5", "--limit", "host_wait=200"]
        self.faults += [self.kill_a_worker, self.restart_redis, self.restart_postgres]
        self.workers, self.victims = [], itertools.cycle([0, 1])

    def start_service(self):
        self.service = self.lab.start_service(*self.flags)
        self.workers = self.workers or self.lab.start_workers(["--place", self.board], ["--place", "cpu"])

    def board_host(self):
        return self.workers[0]

    def kill_a_worker(self):
        victim = next(self.victims)
        self.workers[victim].kill()
        (self.workers[victim],) = self.lab.start_workers(self.workers[victim].flags[2:])

    def restart_redis(self):
        self.redis.stop(signal.SIGKILL)
        self.redis.start()

    def restart_postgres(self):
        self.postgres.stop()
        self.postgres.start()


@pytest.fixture(params=["one machine", "lab"])
def setup(request, tmp_path):
    parts = map(request.getfixturevalue, ["new_lab", "postgres", "redis"])
    with closing(TwoWorkers(*parts) if request.param == "lab" else LocalExecutor(tmp_path)) as setup:
        setup.start_service()
        yield setup


@pytest.mark.timeout(5 * JOBS)
def test_every_acknowledged_job_ends_once_with_the_right_verdict(setup):
    started, faults, checks = time.monotonic(), Counter(), []

    def check(number):
        time.sleep(0.03 * (number % JOBS_PER_FAULT))  # so that some posts meet the fault
        return client.check(KINDS[number % len(KINDS)][0], labels={"number": str(number)})

    with Client(setup.service.url, patience=200) as client, ThreadPoolExecutor(2 * JOBS_PER_FAULT) as clients:
        client.ops()
        for first, fault in zip(range(0, JOBS, JOBS_PER_FAULT), itertools.cycle(setup.faults)):
            (hold := setup.folder / "hold").touch()  # so that each fault finds a case running
            batch = [clients.submit(check, number) for number in range(first, min(first + JOBS_PER_FAULT, JOBS))]
            checks += batch
            setup.busy_place()
            fault()
            hold.unlink()
            faults[fault.__name__] += 1
            list(itertools.islice(as_completed(batch), len(batch) * 3 // 4))  # the rest may meet the next fault too
        reports = [check.result() for check in checks]

        listed = {job.labels["number"]: job for job in client.jobs()}
        assert len(listed) == len(list(client.jobs())) == JOBS
        for number, report in enumerate(reports):
            job = listed[str(number)]
            verdicts = {place.place: place.verdict for place in job.places}
            assert (job.id, verdicts) == (report.id, KINDS[number % len(KINDS)][1]), report
            assert client.report(job.id) == report
    logs = "".join(log.read_text() for log in setup.folder.glob("serve-*.log"))
    assert set(Counter(re.findall(r"event=ended kind=job id=(\w+)", logs)).values()) == {1}
    assert len(faults) == len(setup.faults)
    print(f"\n{JOBS} jobs in {time.monotonic() - started:.0f} s through {dict(faults)}")
    print(f"tasks taken back from a silent host: {logs.count('fell silent')}")
