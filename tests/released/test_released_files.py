"""The job, kernel, known-findings, export and capture files of the first release still run."""

import importlib.util
import json
import os
import subprocess
import sys
from contextlib import closing

import pytest
import surface
from first_release import V1, copy_of, losses, released
from processes import CROSSPLACE, Service, clean_environment

from crossplace.workers.native.build import build, find_compiler
from crossplace.workers.native.sources import language_of
from crossplace.workers.place import Unavailable

RUNS = released("runs")
# The first release passed a result that all zeros would have passed too, such as silu(−90). That is now skipped.
WITH_A_BLIND_JOB = {"check examples/faults --place cpu"}
# It also passed a sweep in which one op was never tested. These files leave softmax unwritten.
WITH_AN_UNTESTED_OP = {command for command in RUNS if command.startswith("sweep --place new/starter_")}
BOARD = "--place kernels/board.py"


@pytest.fixture
def run(tmp_path):
    """Runs a command in a copy of the files, and gives its output once it has ended with `status`."""
    copy_of("files", tmp_path)

    def run(arguments, status=0, program=CROSSPLACE):
        command, env = [program, *arguments.split()], clean_environment()
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=env, timeout=200)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def needs_tools_for(file):
    try:
        if file.suffix in (".c", ".cc", ".cu"):
            find_compiler(language_of(file))
        elif file.name == "torch_function.py" and not importlib.util.find_spec("torch"):
            raise Unavailable("torch is not installed")
    except Unavailable as absence:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(absence))


@pytest.mark.parametrize("command", RUNS)
def test_a_command_gives_the_released_verdicts(run, command):
    for word in command.split():
        needs_tools_for(V1 / "files" / word)
    status = 3 if command in WITH_A_BLIND_JOB | WITH_AN_UNTESTED_OP else RUNS[command]["status"]
    reports = [json.loads(line) for line in run(f"{command} --json", status).splitlines()]
    for result in (result for report in reports for result in report.get("results", ())):
        if command in WITH_A_BLIND_JOB and result["blind"]:
            result["verdict"] = "pass"
    assert losses(RUNS[command]["verdicts"], [surface.verdicts(report) for report in reports]) == []


@pytest.mark.parametrize("name", ["examples/softmax.cu", "new/starter_cu.cu"])
def test_a_cuda_kernel_file_compiles(name):
    needs_tools_for(file := V1 / "files" / name)
    assert build(file, ["-arch=sm_80"]).library.exists()


@pytest.mark.parametrize(
    "command",
    [f"sweep {BOARD} --op tanh --op relu --effort quick", "check jobs/warns.json jobs/recorded.json --strict"],
)
def test_known_findings_are_still_accepted(run, command):
    run(command, status=1)
    run(f"{command} --known known.json")


def test_saved_reports_are_compared(run):
    assert losses(released("diff"), json.loads(run("diff before.json after.json --json", status=1))) == []


def test_a_downloaded_test_and_the_pytest_plugin_run(run, tmp_path):
    (tmp_path / "jobs" / "warns.json").rename(tmp_path / "warns.crossplace.json")
    options = "--crossplace-place=tpu --crossplace-known=known.json --crossplace-strict"
    assert "2 passed" in run(f"-m pytest test_downloaded.py warns.crossplace.json {options}", program=sys.executable)


def test_the_clients_example_runs(run, tmp_path):
    with closing(Service(tmp_path)) as service:
        lines = run(f"examples/client.py {service.url}", program=sys.executable).splitlines()
    assert {line.partition(",")[0] for line in lines} == {"cpu: pass", "numpy: pass", "pade: fail"}
