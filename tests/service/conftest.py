"""Real services on loopback, and the command line as a user runs it."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

CROSSPLACE = str(Path(sys.executable).with_name("crossplace"))


def clean_environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("CROSSPLACE_")} | extra


class Service:
    def __init__(self, folder, *flags):
        self.log = folder / "service.log"
        with self.log.open("w") as log:
            command = [CROSSPLACE, "serve", "--port", "0", *map(str, flags)]
            self.process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=clean_environment())
        while not (found := re.search(r"listening on (\S+)\n", self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.05)
        self.url = found[1]
        self.http = httpx.Client(base_url=self.url, timeout=200, trust_env=False)

    def submit(self, **job):
        response = self.http.post("/v1/jobs", json=job)
        assert response.status_code == 202, response.text
        return response.json()["id"]

    def report(self, job_id, wait=120):
        return self.http.get(f"/v1/jobs/{job_id}", params={"wait": wait}).json()

    def check(self, **job):
        return self.report(self.submit(**job))

    def sweep(self, **sweep):
        response = self.http.post("/v1/sweeps?wait=200", json={"effort": "quick", "dtypes": ["float32"], **sweep})
        assert response.status_code == 200, response.text
        return response.json()

    def stop(self):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    running = Service(tmp_path_factory.mktemp("service"), "--limit", "max_request_bytes=1000000")
    yield running
    running.stop()


class Board:
    """The kernel file of a place, `board`. A faulty op gives 0 for the last of more than 32 elements."""

    def __init__(self, folder):
        self.file = folder / "board.py"
        self.write(faulty="tanh")

    def write(self, faulty):
        source = "import numpy as np\n\nDTYPES = ['float32']\n"
        for op, formula in {"tanh": "np.tanh(x)", "square": "x * x"}.items():
            fault = "    if out.size > 32:\n        out.flat[-1] = 0\n" * (op == faulty)
            source += f"\ndef {op}(x):\n    out = np.array({formula})\n{fault}    return out\n"
        self.file.write_text(source)


@pytest.fixture
def board(tmp_path):
    return Board(tmp_path)


@pytest.fixture(scope="session")
def swept(tmp_path_factory):
    """A service with two sweeps of `board`: `tanh` is faulty at commit=old, and `square` at commit=new."""
    folder = tmp_path_factory.mktemp("swept")
    board = Board(folder)
    running = Service(folder, "--place", board.file)
    running.old = running.sweep(places=["board"], labels={"commit": "old"})
    board.write(faulty="square")
    running.new = running.sweep(places=["board"], labels={"commit": "new"})
    yield running
    running.stop()


@pytest.fixture
def start_service(tmp_path):
    """Starts services that share one database."""
    started = []

    def start(*flags):
        started.append(Service(tmp_path, *flags))
        return started[-1]

    yield start
    for running in started:
        running.stop()


@pytest.fixture
def crossplace(tmp_path):
    def run(*arguments, stdin="", **environment):
        command, env = [CROSSPLACE, *map(str, arguments)], clean_environment(**environment)
        return subprocess.run(command, cwd=tmp_path, input=stdin, capture_output=True, text=True, env=env, timeout=200)

    return run


class Gate:
    """The kernel file of a place, `gated`, whose tanh does not return until the gate is opened."""

    def __init__(self, folder):
        self.file, self._entered, self._opened = folder / "gated.py", folder / "entered", folder / "opened"
        self.file.write_text(
            "import pathlib, time\nimport numpy as np\n\n"
            "def tanh(x):\n"
            f"    pathlib.Path({str(self._entered)!r}).touch()\n"
            f"    while not pathlib.Path({str(self._opened)!r}).exists():\n"
            "        time.sleep(0.02)\n"
            "    return np.tanh(x)\n"
        )

    def wait_until_entered(self):
        while not self._entered.exists():
            time.sleep(0.02)

    def open(self):
        self._opened.touch()


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)
