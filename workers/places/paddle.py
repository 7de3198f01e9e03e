"""Paddle's own ops and autograd. `paddle:gpu` or `paddle:xpu:1` picks a device; `paddle:static` builds a graph."""

from crossplace.workers.frameworks.installed import load
from crossplace.workers.frameworks.place import FrameworkPlace
from crossplace.workers.place import Place

MODES = r"static|(static:)?(cpu|(gpu|xpu)(:\d{1,3})?)"
LACKS = ("rotary_embedding",)


def open_place(mode: str) -> Place:
    paddle, (first, _, device) = load("paddle"), mode.partition(":")
    return FrameworkPlace("paddle", paddle.StaticPaddle(device) if first == "static" else paddle.Paddle(mode))
