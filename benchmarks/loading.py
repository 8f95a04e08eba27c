"""Loads a model alike on every side. The peer's Python imports this too."""

import importlib
import inspect
from types import ModuleType
from typing import Any


def can_speculate(package: ModuleType) -> bool:
    """Such a package does so unless it is told not to."""
    return "speculate" in inspect.signature(package.Llama).parameters


def shared_options(threads: int) -> dict[str, object]:
    """Those that suit llama-cpp-python best."""
    return {
        "n_gpu_layers": 0,
        "n_threads": threads,
        "n_threads_batch": threads,
        "flash_attn": True,
        "verbose": False,
    }


def load(package_name: str, path: str, threads: int, **options: object) -> Any:
    """Without speculation, whose gain depends on the text and is measured apart."""
    package = importlib.import_module(package_name)
    plain = {"speculate": False} if can_speculate(package) else {}
    return package.Llama(path, **shared_options(threads) | plain | options)
