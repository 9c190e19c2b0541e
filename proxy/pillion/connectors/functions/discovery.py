"""Finds the functions that `@pillion.tool` marks, and describes each from its docstring and annotations."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, create_model

from pillion.connectors.connector import Caller, Offer
from pillion.connectors.functions.scanning import scan
from pillion.tools import MARK


@dataclass(frozen=True)
class Function:
    run: Callable[..., Any]
    offer: Offer
    arguments: type[BaseModel]
    caller_parameter: str | None


def discover(folder: Path | None, package: str | None) -> dict[str, Function]:
    """Raises `ValueError` with the place of what is wrong."""
    marked = {
        (_place(item), getattr(item, MARK)): item  # one file may be imported under two names
        for item in scan(folder, package)
        if callable(item) and isinstance(inspect.getattr_static(item, MARK, None), str)
    }
    found: dict[str, Function] = {}
    for function in marked.values():
        if (name := getattr(function, MARK)) in found:
            raise ValueError(f"{name} is defined at {_place(found[name].run)} and at {_place(function)}; rename one")
        found[name] = _described(name, function)
    return found


def _place(function: Callable[..., Any]) -> str:
    code = inspect.unwrap(function).__code__
    return f"{Path(code.co_filename).resolve()}:{code.co_firstlineno}"


def _is_caller(hint: Any) -> bool:
    return hint is Caller or any(map(_is_caller, get_args(hint)))


def _described(name: str, function: Callable[..., Any]) -> Function:
    docstring = docstring_parser.parse(inspect.getdoc(function) or "")
    about = {parameter.arg_name: parameter.description for parameter in docstring.params}
    fields: dict[str, Any] = {}
    caller_parameter = None
    try:
        hints = get_type_hints(function, include_extras=True)
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"its parameter {parameter.name} cannot be passed by name")
            if _is_caller(hint := hints.get(parameter.name, Any)):
                caller_parameter = parameter.name
                continue
            text = about.get(parameter.name) or next(
                (m for m in getattr(hint, "__metadata__", ()) if isinstance(m, str)), None
            )
            field = Field(alias=parameter.name, description=text) if text else Field(alias=parameter.name)
            fields[f"p_{parameter.name}"] = (
                Annotated[hint, field],
                ... if parameter.default is parameter.empty else parameter.default,
            )
        model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        schema = {key: value for key, value in model.model_json_schema().items() if key != "title"}
        if "Caller" in schema.get("$defs", ()):
            raise TypeError("an agent could fill in a Caller that stands inside another type")
    except Exception as error:
        raise ValueError(f"{name} ({_place(function)}) cannot be a tool: {str(error).splitlines()[0]}") from None
    return Function(function, Offer(name, (docstring.description or "").strip(), schema), model, caller_parameter)
