"""Writes the reference of commands, settings and APIs into the manual, from the code.

Each part replaces what stands between `<!-- NAME, from the code -->` and `<!-- end -->`.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import typer
from fastapi import FastAPI

from dejascan.service import api, cli
from dejascan.service.config.file import help_of, sections
from dejascan.service.web import json_api, visits_api

DOCS = Path(__file__).parents[1] / "docs"
SHARED_OPTIONS = ("workspace", "config")  # which the page explains once
_PART = re.compile(r"(<!-- ([\w ]+), from the code -->\n).*?(<!-- end -->)", re.S)


def with_reference(page: str) -> str:
    def written(part: re.Match[str]) -> str:
        return part[1] + "".join(f"\n{block}\n" for block in _PARTS[part[2]]()) + f"\n{part[3]}"

    return _PART.sub(written, page)


def _commands(group: Any, name: str) -> Iterator[str]:
    for word, command in sorted(group.commands.items()):
        if hasattr(command, "commands"):
            yield from _commands(command, f"{name} {word}")
            continue
        yield f"## `{name} {word}`"
        yield _flowing(command.help)
        own = [parameter for parameter in command.params if parameter.name not in SHARED_OPTIONS]
        if own:
            yield _table(("Argument or option", "Meaning"), map(_parameter, own))


def _parameter(parameter: Any) -> tuple[str, str]:
    is_option = parameter.param_type_name == "option"
    name = parameter.opts[0] if is_option else parameter.name.upper()
    notes = [parameter.help]
    if is_option and parameter.required:
        notes.append("It is required.")
    if parameter.multiple or parameter.nargs < 0:
        notes.append("You may give several.")
    if parameter.default is not False and parameter.default not in (None, ""):
        notes.append(f"The default is `{parameter.default}`.")
    return f"`{name}`", " ".join(notes)


def _settings() -> Iterator[str]:
    def shown(field: Any) -> str:
        if field.is_required():
            return "required"
        return "" if field.default in (None, [], {}) else f"`{json.dumps(field.default)}`"

    for name, model, several in sections():
        yield f"## `[{name}{'.NAME' * several}]`"
        yield _flowing(model.__doc__ or "")
        rows = ((f"`{key}`", shown(f), help_of(f)) for key, f in model.model_fields.items())
        yield _table(("Setting", "Default", "Meaning"), rows)


def _python() -> Iterator[str]:
    for name in filter(str.islower, api.__all__):
        yield from _function(name, getattr(api, name))
    yield from _function("Archive", api.Archive)
    for name, method in vars(api.Archive).items():
        if not name.startswith("_"):
            yield from _function(f"Archive.{name}", method)


def _function(name: str, function: Callable) -> Iterator[str]:
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    yield f"### `{name}`"
    yield f"`{name}{inspect.Signature(bare)}`"
    yield _flowing(function.__doc__ or "")


def _json() -> Iterator[str]:
    app = FastAPI()
    for part in (json_api, visits_api):
        app.include_router(part.router)
    schema = app.openapi()
    for path, calls in schema["paths"].items():
        for method, call in calls.items():
            yield f"### `{method.upper()} {path}`"
            yield _flowing(call["description"])
            rows = [
                (f"`{p['name']}`", "query", _meaning(p["schema"], p["required"], schema))
                for p in call.get("parameters", ())
                if p["in"] == "query"
            ]
            if body := call.get("requestBody"):
                model = _resolved(body["content"]["application/json"]["schema"], schema)
                rows += [
                    (f"`{name}`", "JSON body", _meaning(field, name in model["required"], schema))
                    for name, field in model["properties"].items()
                ]
            if rows:
                yield _table(("Parameter", "Given in", "Meaning"), rows)


def _meaning(field: dict, required: bool, schema: dict) -> str:
    kinds = [_resolved(kind, schema) for kind in field.get("anyOf", [field])]
    values = [f"`{v}`" for kind in kinds for v in kind.get("enum", [kind.get("const")]) if v]
    notes = [field["description"]]
    if values:
        notes.append(f"It is one of {', '.join(values)}.")
    if required or field.get("default"):
        notes.append("It is required." if required else f"The default is `{field['default']}`.")
    return " ".join(notes)


def _resolved(field: dict, schema: dict) -> dict:
    name = field.get("$ref", "").rpartition("/")[2]
    return schema["components"]["schemas"][name] if name else field


def _flowing(text: str) -> str:
    paragraphs = inspect.cleandoc(text).split("\n\n")
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


_PARTS: dict[str, Callable[[], Iterator[str]]] = {
    "Commands": lambda: _commands(typer.main.get_command(cli.app), "dejascan"),
    "Settings": _settings,
    "Python API": _python,
    "JSON API": _json,
}

if __name__ == "__main__":
    for file in DOCS.glob("*.md"):
        file.write_text(with_reference(file.read_text("utf-8")), "utf-8")
