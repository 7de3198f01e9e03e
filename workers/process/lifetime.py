"""Tying a place's process to its parent, and whatever it starts to itself."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
from functools import cache

_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@cache
def end_subprocesses_with_this_one() -> None:
    """Start a process group, with a shell in it that kills the group once this process's end of a pipe closes.

    The pipe closes however the process ends, so this holds even if the service is killed.
    """
    os.setsid()
    theirs, ours = os.pipe()
    actions = [(os.POSIX_SPAWN_DUP2, theirs, 0)]
    os.posix_spawn("/bin/sh", ["sh", "-c", "read _; kill -KILL 0"], {}, file_actions=actions)
    os.close(theirs)
    pipe = os.fdopen(ours, "wb")
    os.register_at_fork(after_in_child=pipe.close)
