"""A place in another Python interpreter. The place's usual process stays, and passes cases on through pipes.

That process ends as the other interpreter does, so the supervisor sees a crash or a hang there as it sees any other.
"""

from __future__ import annotations

import dataclasses
import os
import pickle
import signal
import subprocess
import sys
from typing import Any

from crossplace.kernels.case import Case
from crossplace.workers.place import Outcome, Place, PlaceDescription
from crossplace.workers.process import loaded_files
from crossplace.workers.registry import PlaceSpec

# It imports this very package by its path, and nothing else from our environment.
_START = """
import sys
del sys.path[0]  # the current folder
import importlib.util, pickle
answers = open(int(sys.argv[2]), "wb")
try:
    if sys.version_info < (3, 11):
        raise ImportError("Python %d.%d is too old" % sys.version_info[:2])
    spec = importlib.util.spec_from_file_location("crossplace", sys.argv[1])
    sys.modules["crossplace"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["crossplace"])
    from crossplace.kernels.catalogue import built_in
    from crossplace.workers.process.child import serve
    built_in()
except ImportError as error:
    pickle.dump((str(error), []), answers)
    answers.close()
else:
    serve(open(int(sys.argv[3]), "rb"), answers)
"""
_NEEDS = "Python 3.11 or later with annotated-types, ml-dtypes, numpy and scipy"


class OtherInterpreter(Place):
    def __init__(self, spec: PlaceSpec, python: str, version: str) -> None:
        (answers, their_answers), (their_questions, questions) = os.pipe(), os.pipe()
        package, theirs = str(sys.modules["crossplace"].__file__), (their_answers, their_questions)
        self._process = subprocess.Popen(
            [python, "-c", _START, package, *map(str, theirs)],
            stdin=subprocess.DEVNULL,
            pass_fds=theirs,
            env={name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONSAFEPATH")},
        )
        os.close(
            their_answers
        )  # the other stays open, so that writing to an interpreter that has exited breaks no pipe
        self._questions, self._answers = os.fdopen(questions, "wb"), os.fdopen(answers, "rb")
        description = self._ask((PlaceSpec(spec.built_in or spec.name, spec.path), version))
        if isinstance(description, str):
            raise ImportError(f"{description}: {python} must be {_NEEDS}")
        os.close(their_questions)
        self._description: PlaceDescription = dataclasses.replace(
            description, ran=description.ran | {"interpreter": python}
        )
        self.dtypes = description.dtypes

    def describe(self, name: str) -> PlaceDescription:
        return dataclasses.replace(self._description, name=name)

    def run(self, case: Case) -> Outcome:
        outcomes: list[Outcome] = self._ask(case)
        return outcomes[0]

    def _ask(self, question: object) -> Any:
        try:
            pickle.dump(question, self._questions)
            self._questions.flush()
            answer, files = pickle.load(self._answers)
            loaded_files.add(files)
            return answer
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self._process.wait()
        if status < 0:
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            signal.raise_signal(-status)
        os._exit(status)
