"""A source file's language and flags, and the files that go into it."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

INCLUDE = Path(__file__).resolve().parent / "include"


@dataclass(frozen=True)
class Language:
    name: str
    variable: str  # of the environment, which names another compiler
    flags_variable: str
    compilers: tuple[str, ...]
    flags: tuple[str, ...]
    how_to_get: str


_SHARED = ("-O2", "-shared", "-fPIC")
C = Language("C", "CC", "CFLAGS", ("cc", "gcc", "clang"), (*_SHARED, "-x", "c"), "install gcc or clang")
CPP = Language(
    "C++", "CXX", "CXXFLAGS", ("c++", "g++", "clang++"), (*_SHARED, "-std=c++17", "-x", "c++"), "install g++ or clang"
)
CUDA = Language(
    "CUDA",
    "NVCC",
    "NVCCFLAGS",
    ("nvcc",),
    ("-O2", "-shared", "-Xcompiler=-fPIC", "-std=c++17"),
    "install the CUDA toolkit or the `nvcc` extra",
)
LANGUAGES = {".c": C, ".cc": CPP, ".cpp": CPP, ".cxx": CPP, ".cu": CUDA}

_FLAGS = re.compile(rb"^[ \t]*(?://|/\*)[ \t]*crossplace-flags:(.*?)(?:\*/|$)", re.MULTILINE | re.IGNORECASE)
_INCLUDES = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)


def language_of(source: Path) -> Language:
    return LANGUAGES[source.suffix.lower()]


def flag_lines(source: Path) -> list[str]:
    """Give the flags in the file's comments, then the environment's, which so take precedence."""
    in_file = _FLAGS.findall(source.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    return [*map(os.fsdecode, in_file), os.environ.get(language_of(source).flags_variable, "")]


def extra_flags(source: Path) -> list[str]:
    return [flag for line in flag_lines(source) for flag in shlex.split(line)]


def digest(source: Path) -> str:
    """Hash the file, its flags, the files that they name and its local headers. This is done before each run."""
    try:
        flags = extra_flags(source)
    except ValueError:  # an open quotation mark, which compiling will report
        flags = []
    named = [source.parent / flag.removeprefix("-I") for flag in flags]
    folders = [INCLUDE, *filter(os.path.isdir, named)]
    files = [source, *filter(os.path.isfile, named)]
    total = hashlib.sha256(repr(flags).encode())
    for file in files:  # the list grows as headers are found
        content = file.read_bytes()
        total.update(hashlib.sha256(content).digest())
        for header in map(os.fsdecode, _INCLUDES.findall(content)):
            found = next(filter(os.path.isfile, (folder / header for folder in (file.parent, *folders))), None)
            if found and found.resolve() not in files:
                files.append(found.resolve())
    return total.hexdigest()
