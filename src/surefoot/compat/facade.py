"""What this folder knows of `Llama`, which it may not import."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from surefoot.compat.params import ContextParams
from surefoot.model.model import Model
from surefoot.model.requests import CallSettings
from surefoot.native.handles import Floats


class Facade(Protocol):
    model_path: str
    chat_format: str | None
    chat_handler: Callable[..., Any] | None
    context_params: ContextParams
    n_tokens: int

    @property
    def core_model(self) -> Model: ...

    @property
    def scores(self) -> Floats: ...

    def call_settings(self) -> CallSettings: ...

    def token_nl(self) -> int: ...

    def close(self) -> None: ...

    def eval(self, tokens: Iterable[int]) -> None: ...
