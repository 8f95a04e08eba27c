"""llama.cpp's C functions for LoRA adapters, with which programs swap them."""

import itertools
import os
import weakref
from typing import Any

from surefoot.compat.handles import ContextHandle, ModelHandle, owner
from surefoot.errors import InvalidArgumentError
from surefoot.model.model import Model
from surefoot.native.c_values import VoidPointer, integer

__all__ = [
    "llama_adapter_lora_free",
    "llama_adapter_lora_init",
    "llama_adapter_lora_p",
    "llama_adapter_lora_p_ctypes",
    "llama_set_adapter_lora",
    "llama_set_adapters_lora",
]

llama_adapter_lora_p = llama_adapter_lora_p_ctypes = VoidPointer

# A handle is a number, because programs put it in an array of pointers.
_fresh_numbers = itertools.count(1)
_models: weakref.WeakValueDictionary[int, Model] = weakref.WeakValueDictionary()


def llama_adapter_lora_init(model: ModelHandle, path_lora: bytes, /) -> int:
    core, number = owner(model, ModelHandle).core_model, next(_fresh_numbers)
    core.adapters.load(os.fsdecode(path_lora), _name(number))
    _models[number] = core
    return number


def llama_adapter_lora_free(adapter: int, /) -> None:
    if core := _models.pop(integer(adapter), None):
        core.adapters.unload(_name(adapter))


def llama_set_adapters_lora(
    ctx: ContextHandle, adapters: Any, n_adapters: int, scales: Any, /
) -> int:
    """They take the place of all others. Gives 0, or raises."""
    core, count = owner(ctx, ContextHandle).core_model, integer(n_adapters)
    if any(_models.get(integer(adapters[at] or 0)) is not core for at in range(count)):
        raise InvalidArgumentError("This call takes results of llama_adapter_lora_init(llm.model)")
    core.adapters.choose({_name(adapters[at]): scales[at] for at in range(count)})
    return 0


def llama_set_adapter_lora(ctx: ContextHandle, adapter: int, scale: float, /) -> int:
    return llama_set_adapters_lora(ctx, [adapter], 1, [getattr(scale, "value", scale)])


def _name(adapter: int) -> str:
    return f"handle {integer(adapter)}"
