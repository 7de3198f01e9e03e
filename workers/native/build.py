"""Compiling a source file into a shared library, once for each content."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from crossplace.kernels.compile_cache import cached_library
from crossplace.workers.native import sources
from crossplace.workers.native.sources import CUDA, Language
from crossplace.workers.place import Unavailable


class CompileError(Exception):
    pass


class Compiler(NamedTuple):
    command: list[str]
    version: str


class Built(NamedTuple):
    library: Path
    ran: dict[str, str]


def find_compiler(language: Language) -> Compiler:
    """Find a compiler, or raise Unavailable with how to get one."""
    chosen, *rest = shlex.split(os.environ.get(language.variable, "")) or [""]
    wheels = Path(sysconfig.get_path("platlib")).glob("nvidia/cu*/bin")
    folders = [*os.get_exec_path(), f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin", *map(str, wheels)]
    names = [chosen] if chosen else language.compilers
    found = next(filter(None, (shutil.which(name, path=os.pathsep.join(folders)) for name in names)), None)
    if found is None:
        fix = f"{language.how_to_get}, or set {language.variable}"
        raise Unavailable(f"no {language.name} compiler ({', '.join(names)}) was found: {fix}")
    command = [os.path.abspath(found), *rest]
    lines = _run([*command, "--version"]).stdout.splitlines() or [found]
    return Compiler(command, next((line for line in lines if "release" in line), lines[0]))


def build(source: Path, target: Sequence[str] = ()) -> Built:
    """`target` are flags that the device calls for. Paths in flags are relative to the source file."""
    language, flags = sources.language_of(source), [*target, *sources.extra_flags(source)]
    compiler = find_compiler(language)
    command = [*compiler.command, f"-I{sources.INCLUDE}", *language.flags, f"./{source.name}"]
    if language is CUDA:  # NVIDIA's wheels keep the runtime in lib, where nvcc does not look
        command += [f"-L{Path(compiler.command[0]).parents[1] / 'lib'}", *flags]
    else:  # objects and archives among the flags are not source
        command += ["-x", "none", *flags, "-lm"]
    # The preprocessor also sees the system's headers, and those that a macro names.
    content = (command, compiler.version, sources.digest(source), _run([*command, "-E"], source.parent).stdout)

    def compile_to(output: Path) -> None:
        done = _run([*command, "-o", str(output)], source.parent)
        if done.returncode or not output.exists():
            raise CompileError(f"{source.name} does not compile:\n{done.stderr}{done.stdout}")

    library = cached_library("kernels", content, compile_to)
    return Built(library, {"compiler": compiler.version} | ({"flags": shlex.join(flags)} if flags else {}))


def _run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="backslashreplace"
    )
