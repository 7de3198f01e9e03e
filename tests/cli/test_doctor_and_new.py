import json
import os
import runpy

import pytest
from typer.testing import CliRunner

from crossplace.cli.app import app
from crossplace.kernels.catalogue import built_in
from crossplace.service.doctor import examine
from crossplace.workers.native import sources
from crossplace.workers.native.build import build, find_compiler
from crossplace.workers.place import Unavailable

EVERY_OP = [f"--op={name}" for name in built_in()]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_doctor_runs_the_network_on_every_place(check):
    places = {place.place: place for place in examine(check.pool, check.pool.names).places}
    assert places["cpu"].verdict == "pass" and not places["cpu"].notes
    for name in ("xpu", "tf32", "tpu", "fixed"):
        assert places[name].emulated and places[name].verdict in ("pass", "warn"), places[name]
    assert places["cuda"].verdict == "pass" or (places["cuda"].verdict == "skipped" and places["cuda"].notes)


def test_doctor_checks_a_kernel_file_on_its_ops_examples(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-compiler")
    (tmp_path / "half.py").write_text("def square(x): return x * x\ndef square_grad(x, g): return x * g\n")
    (tmp_path / "empty.py").write_text("print('hello')")
    done = run("doctor", "--json", "--place", tmp_path / "half.py", "--place", tmp_path / "empty.py")
    health = json.loads(done.stdout)
    assert done.exit_code == 1
    assert [(place["place"], place["verdict"]) for place in health["places"]] == [
        ("half", "fail"),
        ("empty", "skipped"),
    ]
    assert health["places"][0]["notes"][0].startswith("square, x@grad: fail")
    assert not health["compilers"][-1]["available"] and "install the CUDA toolkit" in health["compilers"][-1]["detail"]


def test_doctors_table_marks_an_emulated_place():
    done = run("doctor", "--place", "XPU:float")
    assert done.exit_code == 0 and "xpu:float (emulated) works" in " ".join(done.stdout.split())


@pytest.mark.parametrize("name", ["start.py", "start.c", "start.cc", "start.cu"])
def test_a_starter_of_every_op_loads_passes_tanh_and_skips_the_rest(check_on, tmp_path, name):
    file = tmp_path / name
    assert run("new", file, *EVERY_OP, "--order", 2).exit_code == 0
    try:
        if file.suffix != ".py":
            find_compiler(sources.language_of(file))
    except Unavailable as absence:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(absence))
    if file.suffix == ".cu":
        assert build(file, ["-arch=sm_80"]).library.exists()
        return
    started = check_on(file)
    assert started.verdicts(op="tanh") == {"out": "pass", "x@grad": "pass"}
    for op in built_in().keys() - {"tanh"}:
        assert {(r.verdict, r.detail) for r in started(op=op).results} == {("skipped", "not written yet")}, op


def test_new_writes_the_orders_asked_for(tmp_path):
    run("new", tmp_path / "k.py", "--op", "Elementwise_Add", "--order", 3)
    assert [name for name in runpy.run_path(tmp_path / "k.py") if "add" in name][-1] == "add_triple_grad"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["kept.py"], "already there"),
        (["k.rs"], ".cu"),
        (["k.py", "--op", "tahn"], "tanh"),
        (["cpu.py"], "taken"),
        (["no/k.py"], "cannot be written"),
    ],
)
def test_new_refuses_and_writes_nothing(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept.py").write_text("mine")
    done = run("new", *arguments)
    assert done.exit_code == 2 and said in done.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"kept.py": "mine"}
