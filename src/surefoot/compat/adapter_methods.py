"""The part of `Llama` that manages LoRA adapters."""

import abc
import os
from typing import Any

from surefoot.model.adapter_choice import LoraAdapter, LoraChoice
from surefoot.model.model import Model
from surefoot.util.checks import path_or_name


def adapter_keywords(adapters: list[LoraAdapter], *, came_with_one: bool) -> dict[str, Any]:
    """Those of `Llama()` that load these adapters, at their present scales."""
    keywords: dict[str, Any] = {}
    others = adapters
    if came_with_one and adapters and adapters[0].id == 0:
        first, *others = adapters
        keywords = {"lora_path": first.path, "lora_scale": first.scale}
    elif came_with_one:  # The model's name may bring it back.
        keywords = {"lora_path": None, "lora_scale": 0.0}
    return keywords | {
        "lora_adapters": {each.name: each.path for each in others} or None,
        "lora_scales": {each.name: each.scale for each in others if each.scale} or None,
    }


class AdapterMethods:
    @property
    @abc.abstractmethod
    def core_model(self) -> Model: ...

    @property
    def lora_adapters(self) -> list[LoraAdapter]:
        """Those that are loaded, each with the scale that `set_lora` gave it."""
        return self.core_model.adapters.listed()

    def load_lora(self, path: str | os.PathLike[str], name: str | None = None) -> LoraAdapter:
        """Loads a GGUF or PEFT adapter, by default under its own name. It is off until chosen."""
        return self.core_model.adapters.load(path_or_name("path", path), name)

    def unload_lora(self, name: str | int) -> None:
        """Frees an adapter. Calls that still use it fail."""
        self.core_model.adapters.unload(name)

    def set_lora(self, lora: LoraChoice | None) -> None:
        """Chooses the adapters of later calls: a name, a list of them, or a dict of their scales.

        None turns all off. A call's own `lora` takes the place of this choice.
        """
        self.core_model.adapters.choose(() if lora is None else lora)
