"""Describes a Python function as a tool. Importing this imports pydantic."""

import functools
import inspect
import typing
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace
from typing import Any

from surefoot.chat.python_types import PythonType, Schema, flattened
from surefoot.chat.tools.docstrings import read_docstring
from surefoot.errors import InvalidArgumentError
from surefoot.util.interrupts import reraise_interrupt

Function = Callable[..., Any]

_UNNAMEABLE: dict[object, str] = {
    Parameter.VAR_POSITIONAL: "*{}",
    Parameter.VAR_KEYWORD: "**{}",
    Parameter.POSITIONAL_ONLY: "{} only by position",
}


def name_of(function: Function) -> str:
    while isinstance(function, functools.partial) and not hasattr(function, "__name__"):
        function = function.func
    name: str = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>":
        raise InvalidArgumentError("A lambda has no name to be called by: write the tool with def")
    return name


def describe(function: Function) -> Schema:
    """Its name, description and parameters. A class's parameters are its fields."""
    name = name_of(function)
    description, of_parameters = read_docstring(_docstring(function))
    subject = function
    if not isinstance(function, type):
        subject = _stand_in(function, name)
        of_parameters |= _notes(subject.__annotations__)
    schema = PythonType(subject, f"The tool {name!r}").schema
    for key, own in schema.get("properties", {}).items():
        if key in of_parameters:
            own.setdefault("description", of_parameters[key])
    schema = flattened(schema)
    for keyword in ("title", "description"):
        schema.pop(keyword, None)
    if schema.get("additionalProperties") is False:
        del schema["additionalProperties"]  # A grammar allows no others anyway.
    return {"name": name, "description": description, "parameters": schema}


def _docstring(function: Function) -> str:
    while isinstance(function, functools.partial) and "__doc__" not in vars(function):
        function = function.func
    if isinstance(function, type):
        # A dataclass without one gets its signature, and a model would inherit pydantic's.
        text = inspect.cleandoc(vars(function).get("__doc__") or "")
        return "" if text.startswith(f"{function.__name__}(") else text
    call = type(function).__call__
    is_object = not (inspect.isroutine(function) or "__doc__" in getattr(function, "__dict__", ()))
    return inspect.getdoc(call if is_object and call.__doc__ else function) or ""


def _stand_in(function: Function, name: str) -> Function:
    """A plain function with just the parameters that the model fills in."""

    def stand_in() -> None: ...

    namespace = _globals(function)
    parameters = [
        each.replace(kind=Parameter.KEYWORD_ONLY, annotation=_annotation(each, namespace, name))
        for each in _open_parameters(function, name)
    ]
    vars(stand_in)["__signature__"] = inspect.Signature(parameters)
    stand_in.__annotations__ = {each.name: each.annotation for each in parameters}
    return stand_in


def _open_parameters(function: Function, name: str) -> list[Parameter]:
    """What a partial has bound is the caller's own business, such as a key or a connection."""
    bound: dict[str, Any] = {}
    if isinstance(function, functools.partial):
        # A new one, since `update_wrapper` would lead `signature` to the unbound function.
        bound = function.keywords
        function = functools.partial(function.func, *function.args, **bound)
    try:
        parameters = inspect.signature(function).parameters.values()
    except (NameError, TypeError, ValueError) as error:
        reraise_interrupt()
        raise InvalidArgumentError(f"The tool {name!r} has no signature: {error}") from None
    for each in parameters:
        if form := _UNNAMEABLE.get(each.kind):
            raise InvalidArgumentError(
                f"The tool {name!r} takes {form.format(each.name)}, but a model gives each "
                "argument by name: wrap it in a function that names them, or describe it in a dict"
            )
    return [each for each in parameters if each.name not in bound]


def _globals(function: Function) -> dict[str, Any]:
    """Where the names in its annotations are defined."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _globals(function.func)
    code = function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)
    return getattr(code, "__globals__", {})


def _annotation(parameter: Parameter, namespace: dict[str, Any], tool: str) -> Any:
    """Each is resolved alone, since the others may name what only a type checker imports."""
    if parameter.annotation is Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return typing.get_type_hints(holder, namespace, {}, include_extras=True)["hint"]
    except Exception as error:  # A string may hold any expression.
        reraise_interrupt()
        raise InvalidArgumentError(
            f"The type of {parameter.name!r} in the tool {tool!r} cannot be resolved ({error}): "
            "define or import it at the top level of the function's module"
        ) from error


def _notes(hints: dict[str, Any]) -> dict[str, str]:
    """The text in each `Annotated[type, "text"]`, which may be optional."""
    return {
        key: text
        for key, hint in hints.items()
        for part in (typing.get_args(hint) if typing.get_origin(hint) is typing.Union else [hint])
        for each in getattr(part, "__metadata__", ())
        if isinstance(text := getattr(each, "documentation", each), str)
    }
