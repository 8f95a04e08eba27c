"""Which of a model's LoRA adapters a caller wants, and how strongly."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from surefoot.errors import InvalidArgumentError
from surefoot.model.options.load import LoadOptions
from surefoot.native.context import AdapterSet
from surefoot.store.adapters import adapter_name

# An adapter's name or id; those with their scales; or a list, perhaps of {"id": ..., "scale": ...}.
LoraChoice = (
    str | int | Mapping[str, float] | Mapping[int, float] | Sequence[str | int | Mapping[str, Any]]
)

MOST_IN_USE = 64  # The engine's limit.
# Far beyond any use. One that overflows the cache looks like a fault of the GPU that all share.
LARGEST_SCALE = 100


@dataclass(frozen=True)
class LoraAdapter:
    id: int
    name: str
    path: str
    scale: float  # In calls that make no choice of their own. 0 is off.


def adapters_in(options: LoadOptions) -> list[LoraAdapter]:
    """Those that a model starts with."""
    files, scales = options.lora_adapters or {}, options.lora_scales or {}
    if unknown := sorted(scales.keys() - files.keys()):
        raise InvalidArgumentError(f"lora_scales has {unknown[0]!r}, which lora_adapters lacks")
    named = [(name, path, scales.get(name, 0.0)) for name, path in files.items()]
    if options.lora_path:
        scale = 1.0 if options.lora_scale is None else options.lora_scale
        named.insert(0, (adapter_name(options.lora_path), options.lora_path, scale))
    return [LoraAdapter(id, *each) for id, each in enumerate(named)]


def find(key: object, adapters: Sequence[LoraAdapter]) -> LoraAdapter:
    """By its name or its id."""
    is_key = isinstance(key, str | int) and not isinstance(key, bool)
    for adapter in adapters:
        if is_key and key in (adapter.name, adapter.id):
            return adapter
    known = ", ".join(f"{each.name!r} (id {each.id})" for each in adapters) or "none"
    raise InvalidArgumentError(f"There is no LoRA adapter {key!r:.80}. The model has {known}")


def set_of(choice: object, adapters: Sequence[LoraAdapter]) -> AdapterSet:
    """Choices that compute the same give equal sets, and so share their caches."""
    scales: dict[int, float] = {}
    for key, scale in _pairs(choice):
        if (adapter := find(key, adapters)).id in scales:
            raise InvalidArgumentError(f"lora has the adapter {adapter.name!r} twice")
        is_number = isinstance(scale, Real)
        if not (is_number and abs(scale) <= LARGEST_SCALE):
            raise InvalidArgumentError(
                f"An adapter's scale must be a number from {-LARGEST_SCALE} to {LARGEST_SCALE}, "
                f"not {scale!r:.80}"
            )
        scales[adapter.id] = float(scale)
    chosen = tuple(sorted(pair for pair in scales.items() if pair[1]))
    if len(chosen) > MOST_IN_USE:
        raise InvalidArgumentError(f"At most {MOST_IN_USE} adapters can be used at once")
    return chosen


def _pairs(choice: object) -> list[tuple[object, Any]]:
    if isinstance(choice, Mapping):
        return list(choice.items())
    return list(map(_pair, choice if isinstance(choice, list | tuple) else [choice]))


def _pair(entry: object) -> tuple[object, Any]:
    if not isinstance(entry, Mapping):
        return entry, 1
    if "id" not in entry and "name" not in entry:
        raise InvalidArgumentError(
            "Each entry of lora needs the id or the name of an adapter that is loaded"
        )
    return entry.get("id", entry.get("name")), entry.get("scale", 1)
