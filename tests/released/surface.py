"""What a release offers to programs, as sorted lines, so that a later release can be shown to have every line."""

import typer.main


def routes(openapi):
    """The parameters and the request and response fields of each route in an OpenAPI document."""
    schemas, found = openapi["components"]["schemas"], {}
    for path, methods in openapi["paths"].items():
        for method, route in methods.items():
            lines = found[f"{method.upper()} {path}"] = set()
            for parameter in route.get("parameters", []):
                name = f"{parameter['in']} {parameter['name']}"
                lines.update(_fields(name, parameter["schema"], schemas))
                if parameter.get("required"):
                    lines.add(f"{name} is required")
            for status, body in {"request": route.get("requestBody", {}), **route["responses"]}.items():
                for media_type, content in body.get("content", {}).items():
                    lines.add(f"{status} is {media_type}")
                    lines.update(_fields(f"{status} $", content.get("schema", {}), schemas))
    return {route: sorted(lines) for route, lines in found.items()}


def _fields(name, schema, schemas, within=()):
    if reference := schema.get("$ref"):
        if reference not in within:  # A job holds jobs, in `after`.
            yield from _fields(name, schemas[reference.rpartition("/")[2]], schemas, (*within, reference))
        return
    if "type" in schema:
        yield f"{name}: {schema['type']}"
    yield from (f"{name} = {value}" for value in schema.get("enum", []))
    for option in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from _fields(name, option, schemas, within)
    for field, part in schema.get("properties", {}).items():
        yield from list(_fields(f"{name}.{field}", part, schemas, within)) or [f"{name}.{field}"]
    if name.startswith("request"):
        yield from (f"{name}.{field} is required" for field in schema.get("required", []))
    for part in [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]:
        if isinstance(part, dict):
            yield from _fields(f"{name}.*", part, schemas, within)
    for part in filter(None, [schema.get("items"), *schema.get("prefixItems", [])]):
        yield from _fields(f"{name}[]", part, schemas, within)


def commands(app):
    """The arguments, flags and environment variables of each command of a Typer application."""
    return dict(_commands("crossplace", typer.main.get_command(app)))


def _commands(name, command):
    lines = []
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    for parameter in command.params:
        is_argument = parameter in arguments
        for flag in [f"argument {arguments.index(parameter)}"] if is_argument else parameter.opts:
            lines.append(flag if getattr(parameter, "is_flag", False) else f"{flag} takes a value")
            traits = {
                "is required": parameter.required,
                "may be repeated": parameter.multiple or parameter.nargs == -1,
                f"is set by {parameter.envvar}": parameter.envvar,
            }
            lines += [f"{flag} {trait}" for trait, holds in traits.items() if holds]
    yield name, sorted(lines)
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", subcommand)


def ops(listing):
    """What a job or a kernel file relies on in each op of `GET /v1/ops`."""
    return {op["name"]: sorted(_op(op)) for op in listing}


def _op(op):
    yield from (f"alias {alias}" for alias in op["aliases"])
    yield from (f"dtype {dtype}" for dtype in op["dtypes"])
    yield from (f"order {order}" for order in range(op["max_order"] + 1))
    yield from (f"output {position}: {name}" for position, name in enumerate(op["outputs"]))
    for position, slot in enumerate(op["inputs"]):
        yield f"input {position}: {slot['name']}, {slot['kind']}"
        if not slot["optional"]:
            yield f"input {position} is required"
    for attr in op["attrs"]:
        yield f"attribute {attr['name']} " + ("is required" if attr["required"] else f"= {attr['default']}")


def verdicts(report):
    """Of a job, the verdict on each tensor. Of a sweep, whose cases may change, the verdict on each cell."""
    if "cells" in report:
        return {"{op} {place} {dtype} {order}".format(**cell): cell["verdict"] for cell in report["cells"]}
    return {"{place} {tensor}".format(**result): result["verdict"] for result in report["results"]}
