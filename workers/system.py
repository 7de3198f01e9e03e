"""The operating systems that places run on."""

import sys

from crossplace.kernels.errors import Refused


def check_system() -> None:
    if sys.platform in ("win32", "cygwin"):
        raise Refused("", "places need POSIX signals and process groups, which Windows lacks. Run crossplace in WSL.")
