"""Compiling a loop with the machine's C compiler, and running it on all cores."""

from __future__ import annotations

import ctypes
import os
import platform
import shlex
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from crossplace.kernels.compile_cache import cached_library
from crossplace.kernels.fusion.codegen import CannotCompile, Loop
from crossplace.kernels.threads import cores, side_by_side

# Nothing here changes a result beyond the order of a sum: -ffast-math would lose NaNs.
_FLAGS = "-O2 -march=native -fopenmp-simd -fno-math-errno -fno-trapping-math -ffp-contract=off -shared -fPIC"
_ROWS_IN_A_COLUMN_SUM = 256
# Functions that glibc has in vector form, each with its count of arguments. Any other runs an element at a time.
_IN_LIBMVEC = dict.fromkeys(("exp", "expm1", "log", "log1p", "sin", "cos", "atan", "tanh", "erf"), 1)
_IN_LIBMVEC |= {"pow": 2, "hypot": 2}
_VECTOR_FUNCTIONS = "".join(
    f'double {name}({", ".join(["double"] * count)}) __attribute__((simd("notinbranch")));\n'
    for name, count in _IN_LIBMVEC.items()
)
_PRELUDE = f"""
#include <math.h>
#if defined(__x86_64__) && defined(__GLIBC__) && __GLIBC_MINOR__ >= 35 && !defined(__clang__)
{_VECTOR_FUNCTIONS}#endif
#undef HUGE
#define HUGE INFINITY
#define PRAGMA(...) _Pragma(#__VA_ARGS__)
#define EACH_ROW for (long row = rows * block / blocks; row < rows * (block + 1) / blocks; row++)
#define EACH_TILE for (long start = 0, stop; stop = n - start < 1024 ? n : start + 1024, start < n; start = stop)
#define EACH_COLUMN(...) PRAGMA(omp simd __VA_ARGS__) for (long j = start; j < stop; j++)
#define across_sum(x) x
#define across_max(x) x
void run(void **p, double *restrict scratch, long rows, long columns, long total, long block, long blocks) {{
"""


@cache
def _compiler() -> tuple[list[str], str]:
    """Give the command and what -march=native means to it, because different machines may share a home folder."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS.split(), "-x", "c", "-"]
    macros = subprocess.run([*command, "-dM", "-E"], input="", capture_output=True, text=True, check=True)
    return command, macros.stdout + repr(platform.libc_ver())


@cache
def available() -> bool:
    try:
        compiled("")
    except CannotCompile:
        return False
    return True


@cache
def compiled(body: str) -> Any:
    """Give the C function `run` of the prelude, with this body."""
    try:
        return _compile(body)
    except (OSError, subprocess.CalledProcessError) as error:
        raise CannotCompile from error


def _compile(body: str) -> Any:
    (command, target), source = _compiler(), f"{_PRELUDE}{body}\n}}\n"

    def compile_to(output: Path) -> None:
        subprocess.run([*command, "-o", output, "-lm"], input=source, capture_output=True, text=True, check=True)

    library = cached_library("loops", (command, target, source), compile_to)
    function = ctypes.CDLL(str(library)).run
    function.argtypes, function.restype = [ctypes.c_void_p] * 2 + [ctypes.c_long] * 5, None
    return function


def launch(loop: Loop) -> bool:
    """Run the loop, and say whether any of its guards held a true element."""
    workers = min(cores(), loop.rows)
    blocks = max(workers, loop.rows // _ROWS_IN_A_COLUMN_SUM if loop.sums_columns else 0)
    names = [*(f"{kind} *restrict p{i}" for i, kind in enumerate(loop.types)), "double *constants", "double *failures"]
    function = compiled("".join(f"{name} = p[{i}];\n" for i, name in enumerate(names)) + loop.source)
    arrays = loop.allocate(blocks)
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    def work(first: int) -> None:
        scratch = np.empty(loop.scratch_rows * loop.columns)
        for block in range(first, blocks, workers):
            function(pointers, scratch.ctypes.data, loop.rows, loop.columns, loop.total, block, blocks)

    side_by_side(work, range(workers))
    loop.finish()
    return bool(arrays[-1].any())
