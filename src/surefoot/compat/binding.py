"""Arguments by name, as llama-cpp-python's handlers and overrides expect them."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from surefoot.compat.requests import with_defaults

_MethodT = TypeVar("_MethodT", bound=Callable[..., Any])

_signature = functools.cache(inspect.signature)


def forwarded_to(method: _MethodT) -> _MethodT:
    """A method with the same signature, which calls `method` or a subclass's override of it.

    Every argument goes by keyword, and every sampling one has a value, as overrides written for
    llama-cpp-python expect.
    """

    @functools.wraps(method)
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        options = with_defaults(self.core_model, bound(method, *args, **kwargs))
        if options["lora"] is None:  # They do not know this one.
            del options["lora"]
        return getattr(self, method.__name__)(**options)

    return cast(_MethodT, forward)


def bound(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """Every argument that an instance's `method` would get, by name."""
    call = _signature(method).bind(None, *args, **kwargs)
    call.apply_defaults()
    return given(call.arguments)


def given(variables: Mapping[str, Any], *, but: str = "") -> dict[str, Any]:
    """A method's arguments, from its `locals()` before it has any other."""
    return {name: value for name, value in variables.items() if name not in ("self", but)}
