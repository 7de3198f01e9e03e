"""A kernel file runs the code that is on disk now, wherever it imports that from."""

import os
import subprocess
import sys

import pytest

from crossplace.workers.native import sources
from crossplace.workers.native.build import find_compiler
from crossplace.workers.place import Unavailable

RIGHT, WRONG = "def square(x): return x * x\n", "def square(x): return x + x\n"
JOB = {"op": "square", "order": 0}


def write(file, text):
    """Each version has the same time, and `RIGHT` and `WRONG` one size, so Python's bytecode looks valid."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    os.utime(file, (1e9, 1e9))


@pytest.fixture(autouse=True)
def with_bytecode(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)


@pytest.mark.parametrize(
    ("source", "edited"),
    [
        ("from impl import square", "repo/impl.py"),
        ("from package.impl import square", "repo/package/impl.py"),
        ("import sys; sys.path.append(__file__[:-13] + '/other')\nfrom impl import square", "other/impl.py"),
        ("exec(open(__file__[:-7] + 'impl.py').read())", "repo/impl.py"),
    ],
)
def test_an_edit_to_what_it_imports_is_picked_up_and_changes_the_hash(check_on, tmp_path, source, edited):
    write(tmp_path / "repo/mine.py", source)
    check, results = check_on(tmp_path / "repo/mine.py"), []
    for text in (RIGHT, WRONG, RIGHT):
        write(tmp_path / edited, text)
        results += check(**JOB).results
    assert [result.verdict for result in results] == ["pass", "fail", "pass"]
    assert results[0].ran["sha256"] == results[2].ran["sha256"] != results[1].ran["sha256"]
    assert results[0].ran["imports"] == "impl.py"


@pytest.mark.parametrize("interpreter", ["", f"@{sys.executable}"], ids=["ours", "another"])
def test_so_is_one_to_what_a_kernel_imports_when_it_is_called(check_on, tmp_path, interpreter):
    write(tmp_path / "mine.py", "def square(x):\n    import impl\n    return impl.square(x)")
    check = check_on(f"{tmp_path / 'mine.py'}{interpreter}")
    for text, verdict in ((RIGHT, "pass"), (WRONG, "fail"), ("def (", "error"), (RIGHT, "pass")):
        write(tmp_path / "impl.py", text)
        assert check(**JOB).verdict == verdict


def test_so_is_a_library_that_it_loads(check_on, tmp_path):
    try:
        compiler = find_compiler(sources.C).command
    except Unavailable as absence:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(absence))
    library = tmp_path / "libpower.so"
    check = check_on("mine.py", f"import ctypes\nn = ctypes.CDLL({str(library)!r}).power()\ndef square(x): return x**n")
    for power, verdict in ((2, "pass"), (3, "fail")):
        command = [*compiler, "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=f"int power(void) {{ return {power}; }}", text=True, check=True)
        assert check(**JOB).verdict == verdict


def test_an_unchanged_place_stays_warm_though_it_keeps_a_log(check_on, tmp_path):
    write(tmp_path / "impl.py", RIGHT)
    write(
        tmp_path / "mine.py",
        "from impl import square\nlog = open(__file__ + '.log', 'a+'); print(1, file=log, flush=True)",
    )
    check = check_on(tmp_path / "mine.py")
    for _ in range(3):
        write(tmp_path / "impl.py", RIGHT)
        assert check(**JOB).verdict == "pass"
    assert (tmp_path / "mine.py.log").read_text() == "1\n"


def test_a_neighbour_comes_before_an_installed_module(check_on, tmp_path, monkeypatch):
    write(tmp_path / "site/mylib/__init__.py", RIGHT)
    write(tmp_path / "repo/mylib/__init__.py", WRONG)
    write(tmp_path / "repo/mine.py", "from mylib import square")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert check_on(tmp_path / "repo/mine.py")(**JOB).verdict == "fail"


def test_a_file_may_be_named_after_the_library_that_it_checks(check_on, tmp_path, monkeypatch):
    write(tmp_path / "site/mylib/__init__.py", RIGHT)
    write(tmp_path / "repo/mylib.py", "from mylib import square")
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert check_on(tmp_path / "repo/mylib.py")(**JOB).verdict == "pass"


FORMULA = """
import crossplace
from formula_parts import square

@crossplace.op
def mine(x): return square(x)

def mine_forward(x): return x * x
"""


def test_a_formula_follows_its_own_neighbours(check_on, tmp_path):
    for folder, text in (("a", RIGHT), ("b", WRONG)):
        write(tmp_path / folder / "kernel.py", FORMULA)
        write(tmp_path / folder / "formula_parts.py", text)
    a, b = (check_on(tmp_path / folder / "kernel.py") for folder in "ab")
    assert [check(op="mine", order=0).verdict for check in (a, b, a)] == ["pass", "fail", "pass"]
    write(tmp_path / "b/formula_parts.py", RIGHT)
    assert b(op="mine", order=0).verdict == "pass"
    write(tmp_path / "a/formula_parts.py", WRONG)
    assert a(op="mine", order=0).verdict == "fail"
