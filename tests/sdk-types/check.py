"""Checks exchanges with a model server against the makers' own types: check.py FILE

Each line of FILE has a request's `path`, the `request` and the text of the `reply`.
Prints a line for each body that does not fit, and then exits 1.
"""

import collections.abc
import functools
import json
import sys
import types
import typing
from pathlib import Path

import anthropic.types as claude
import pydantic
import typing_extensions
from openai.types import chat, responses

# The types of a request, a whole reply and an event, by the end of the path.
TYPES: dict[str, tuple[object, object, object]] = {
    "completions": (chat.CompletionCreateParams, chat.ChatCompletion, chat.ChatCompletionChunk),
    "responses": (
        responses.ResponseCreateParams,
        responses.Response,
        responses.ResponseStreamEvent,
    ),
    "messages": (claude.MessageCreateParams, claude.Message, claude.RawMessageStreamEvent),
}

REQUIRED: list[object] = [typing_extensions.Required]
WRAPPERS = (*REQUIRED, typing.Annotated, typing_extensions.NotRequired)
LISTS = (list, collections.abc.Iterable, collections.abc.Sequence)


@functools.cache
def fields_of(kind: type) -> dict[str, tuple[object, bool]]:
    """The type of each field of a model or a TypedDict, and whether it is required."""
    if issubclass(kind, pydantic.BaseModel):
        kind.model_rebuild()
        return {
            field.alias or name: (field.annotation, field.is_required())
            for name, field in kind.model_fields.items()
        }
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return {
        name: (hint, typing.get_origin(hint) in REQUIRED)
        for name, hint in hints.items()
    }


def misfits_of_fields(value: dict[str, object], kind: type, at: str) -> list[str]:
    fields = fields_of(kind)
    found = [f"{at}.{name} is unknown" for name in value if name not in fields]
    for name, (hint, is_required) in fields.items():
        if name in value:
            found += misfits(value[name], hint, f"{at}.{name}")
        elif is_required:
            found.append(f"{at}.{name} is missing")
    return found


def misfits(value: object, hint: object, at: str) -> list[str]:
    """pydantic would let unknown fields pass, and check an iterable only as it is read."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if isinstance(hint, typing_extensions.TypeAliasType):
        return misfits(value, hint.__value__, at)
    if origin in WRAPPERS:
        return misfits(value, arguments[0], at)
    if origin in (typing.Union, types.UnionType):
        return min((misfits(value, choice, at) for choice in arguments), key=len)
    if origin in LISTS and isinstance(value, list):
        each = (misfits(item, arguments[0], f"{at}[{n}]") for n, item in enumerate(value))
        return [misfit for found in each for misfit in found]
    if origin is dict and isinstance(value, dict):
        each = (misfits(item, arguments[1], f"{at}.{name}") for name, item in value.items())
        return [misfit for found in each for misfit in found]
    if isinstance(hint, type) and isinstance(value, dict) and has_fields(hint):
        return misfits_of_fields(value, hint, at)
    fits = (
        hint in (object, typing.Any, type(value))
        or (hint is float and type(value) is int)
        or (origin in (typing.Literal, typing_extensions.Literal) and value in arguments)
    )
    return [] if fits else [f"{at} is no {hint}"]


def has_fields(kind: type) -> bool:
    return typing_extensions.is_typeddict(kind) or issubclass(kind, pydantic.BaseModel)


def check(path: str, request: dict[str, object], reply: str) -> list[str]:
    request_type, reply_type, event_type = TYPES[path.rsplit("/", 1)[1]]
    found = misfits(request, request_type, "request")
    if not request.get("stream"):
        return found + misfits(json.loads(reply), reply_type, "reply")
    for line in reply.splitlines():
        if line.startswith("data: {"):
            found += misfits(json.loads(line.removeprefix("data: ")), event_type, "event")
    return found


def main(file: Path) -> int:
    status = 0
    for number, line in enumerate(file.read_text().splitlines(), 1):
        exchange = json.loads(line)
        for misfit in check(exchange["path"], exchange["request"], exchange["reply"]):
            print(f"line {number}: {misfit}")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
