"""Loads a model alike on every side. The peer's Python imports this too."""

import importlib
import inspect
from dataclasses import dataclass
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Setup:
    package: str
    model: str
    options: dict[str, Any]  # Keywords of `Llama`.

    @property
    def is_ours(self) -> bool:
        return self.package == "surefoot"

    @property
    def module(self) -> ModuleType:
        return importlib.import_module(self.package)

    def plain_options(self) -> dict[str, Any]:
        """Without speculation, whose gain depends on the text, and is measured apart."""
        can_speculate = "speculate" in inspect.signature(self.module.Llama).parameters
        return ({"speculate": False} if can_speculate else {}) | self.options

    def load(self) -> Any:
        return self.module.Llama(self.model, **self.plain_options())


def shared_options(threads: int) -> dict[str, Any]:
    """Those that suit llama-cpp-python best."""
    return {
        "n_gpu_layers": 0,
        "n_threads": threads,
        "n_threads_batch": threads,
        "flash_attn": True,
        "verbose": False,
    }
