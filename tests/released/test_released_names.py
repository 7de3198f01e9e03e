"""Every route, flag, op and import of the first release is still there."""

import inspect
from contextlib import closing
from functools import reduce
from importlib import import_module

import pytest
import surface
from first_release import released
from processes import Service

from crossplace.cli.app import app
from crossplace.service.config import Limits

IMPORTS = released("imports")


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    with closing(Service(tmp_path_factory.mktemp("service"))) as service:
        yield service.http


def breaks(old, new):
    """The lines that are gone, and the requirements that are new. A requirement may be dropped."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        before, now = set(old[name]), set(new[name])
        found += [f"{name} lacks: {line}" for line in before - now if not line.endswith(" is required")]
        for line in now - before:
            # A new object may require its own fields, since no released request holds it.
            parent = line.rpartition(".")[0]
            if line.endswith(" is required") and (not parent or f"{parent}: object" in before):
                found.append(f"{name} demands: {line}")
    return sorted(found)


def test_the_routes_keep_their_parameters_and_fields(http):
    assert breaks(released("routes"), surface.routes(http.get("/openapi.json").json())) == []


def test_the_ops_keep_their_aliases_inputs_and_defaults(http):
    assert breaks(released("ops"), surface.ops(http.get("/v1/ops").json())) == []


def test_the_commands_keep_their_flags():
    assert breaks(released("commands"), surface.commands(app)) == []


def test_the_limits_keep_their_names():
    assert set(released("limits")) <= Limits.model_fields.keys()


def released_signature(text):
    """Defaults are literals, or `...` where the release computed one."""
    exec(f"def function{text}: pass", scope := {})
    return inspect.signature(scope["function"])


def refused_calls(old, new):
    """The ways to call a function with signature `old` that no longer mean the same under `new`."""
    now = list(new.parameters.values())
    kinds = {parameter.kind for parameter in now}
    for position, was in enumerate(old.parameters.values()):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            if was.kind not in kinds:
                yield f"{was} is gone"
            continue
        named = new.parameters.get(was.name)
        if was.kind is not was.KEYWORD_ONLY:
            placed = now[position] if position < len(now) and now[position].kind < was.VAR_POSITIONAL else None
            if was.kind is was.POSITIONAL_ONLY:
                named = placed
            if placed is None or placed is not named:
                yield f"{was.name} is not in position {position}"
                continue
        if named is None or (named.kind is was.POSITIONAL_ONLY and was.kind is not was.POSITIONAL_ONLY):
            yield f"{was.name} is not a keyword"
        elif was.default not in (was.empty, ...) and named.default != was.default:
            yield f"{was.name} has another default"
    required = [p for p in old.parameters.values() if p.default is p.empty]
    try:
        new.bind(
            *(None for p in required if p.kind < p.VAR_POSITIONAL),
            **{p.name: None for p in required if p.kind is p.KEYWORD_ONLY},
        )
    except TypeError as error:
        yield str(error)


def has_attribute(owner, name):
    """An instance's attribute is a field of its class, a property, or set by its constructor."""
    declared = any(name in inspect.get_annotations(base) for base in owner.__mro__)
    constructor = getattr(owner.__init__, "__code__", None)
    return declared or hasattr(owner, name) or bool(constructor and name in constructor.co_names)


@pytest.mark.parametrize("module", IMPORTS)
def test_a_module_keeps_its_names_and_their_parameters(module):
    import_module(module)
    found = []
    for name, text in IMPORTS[module].items():
        first, *rest = name.split(".")
        exec(f"from {module} import {first}", scope := {})
        if text == "attribute":
            found += [] if has_attribute(scope[first], *rest) else [f"{name} is gone"]
        elif text != "value":
            signature = inspect.signature(reduce(getattr, rest, scope[first]))
            found += [f"{name}: {problem}" for problem in refused_calls(released_signature(text), signature)]
    assert found == []
