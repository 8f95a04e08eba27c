"""Writes a PEFT adapter as a GGUF one, to be applied to a GGUF model as it runs."""

import re
from dataclasses import dataclass
from pathlib import Path

from surefoot.convert.adapter import EMBEDDING_ROLES, MERGED_ADAPTER, Adapter, read_adapter
from surefoot.convert.adapter_targets import (
    ARCHITECTURES,
    EMBEDDING,
    OUTPUT,
    Base,
    Target,
    is_outside_text,
    targets_of,
)
from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document
from surefoot.convert.layout import Metadata, OutputTensor
from surefoot.convert.tensors import ALL_COLUMNS, Tensor, mapped, transposed
from surefoot.errors import InvalidArgumentError, ModelFileError, UnsupportedModelError

_MERGE = (
    "put its files in a folder with its base model's safetensors, and name that as the model, "
    "which merges it"
)
_PREDICTOR = re.compile(r"(.+\.)?mtp\..+")


def read_lora(checkpoint: Checkpoint) -> Adapter:
    """Refuses what it can from the configuration alone."""
    adapter = read_adapter(checkpoint, Document("", {}), alone=True)
    assert adapter
    if adapter.config.optional("use_dora", bool):
        raise _only_merged(adapter, "is a DoRA, which rescales whole matrices")
    return adapter


@dataclass(frozen=True)
class AdapterFile:
    """It has been checked against its base, but its weights have not been read."""

    architecture: str
    metadata: Metadata
    tensors: list[OutputTensor]

    @classmethod
    def of(cls, adapter: Adapter, base: Base) -> "AdapterFile":
        if (merged := base.metadata.get(MERGED_ADAPTER)) and merged == adapter.digest():
            raise InvalidArgumentError(
                f"The PEFT adapter in {adapter.checkpoint.origin} was merged into the model when "
                "that was converted, and would apply twice: leave it out, or name the base model"
            )
        if base.architecture not in ARCHITECTURES:
            raise _only_merged(adapter, f"is for the architecture {base.architecture!r}")
        alpha = adapter.usual_alpha()
        tensors: dict[str, Tensor] = {}
        for module, parts in adapter.modules().items():
            if is_outside_text(module):
                _require_idle(adapter, module, parts)
            else:
                tensors |= _tensors_of(adapter, module, parts, base, alpha)
        if not tensors:
            raise ModelFileError(f"{adapter.checkpoint.origin} has no LoRA for a language model")
        metadata: Metadata = {
            "general.type": "adapter",
            "general.name": adapter.checkpoint.title,
            "adapter.type": "lora",
            "adapter.lora.alpha": float(alpha),
        }
        return cls(base.architecture, metadata, [OutputTensor(*each) for each in tensors.items()])

    def write(self, destination: Path) -> None:
        from surefoot.convert.writer import write_gguf

        write_gguf(destination, self.architecture, self.metadata, self.tensors, "f32", False)


def _tensors_of(
    adapter: Adapter, module: str, parts: dict[str, Tensor], base: Base, alpha: float
) -> dict[str, Tensor]:
    parts.pop("base_layer.weight", None)  # peft saves a frozen copy of an adapted embedding.
    for role in parts:
        if not role.startswith("lora_") or role.endswith("bias"):
            cause = "a bias" if role.endswith("bias") else "modules_to_save"
            raise _only_merged(adapter, f"changes the whole of {module}.{role} ({cause})")
    if not parts:
        return {}
    if not (targets := targets_of(module, base)):
        raise _only_merged(adapter, f"changes {module}, which cannot be adapted as it runs")
    is_table = EMBEDDING_ROLES[0] in parts
    down, up, scale = adapter.factors(module, parts)
    # Readers multiply by alpha / rank, so the rest of a module's own scale goes into its weights.
    rest = scale / (alpha / down.shape[0] if alpha else 1)
    tensors = {}
    for name, target in targets.items():
        if is_table != (name == EMBEDDING):
            raise _only_merged(adapter, f"changes {module}, which cannot be adapted as it runs")
        _check_fit(adapter, name, target, (up.shape[0], down.shape[1]), base)
        tensors[f"{name}.lora_a"] = transposed(down) if is_table else target.inputs(down)
        tensors[f"{name}.lora_b"] = mapped(target.outputs(up), lambda rows: rows * rest)
    return tensors


def _check_fit(
    adapter: Adapter, name: str, target: Target, shape: tuple[int, int], base: Base
) -> None:
    """`shape` is the module's outputs and inputs."""
    stored = base.shapes.get(name) or (base.shapes.get(EMBEDDING) if name == OUTPUT else None)
    has = "no such tensor"
    if stored:
        outputs, inputs = stored[::-1] if name == EMBEDDING else (1, *stored)[-2:]
        if shape == (wanted := (target.module_outputs or outputs, inputs)):
            return
        has = "{} x {}".format(*wanted)
    elif base.may_hold(name, target):
        return
    trained_on = adapter.config.optional("base_model_name_or_path", str)
    raise ModelFileError(
        f"The PEFT adapter in {adapter.checkpoint.origin} is for another model: its {name} is "
        f"{shape[0]} x {shape[1]}, and the model has {has}. Use the one that it was trained on"
        + (f", {trained_on[:200]}" if trained_on else "")
    )


def _require_idle(adapter: Adapter, module: str, parts: dict[str, Tensor]) -> None:
    """Training on text alone leaves a tower's LoRA at zero. A predictor changes no result."""
    if _PREDICTOR.fullmatch(module):
        return
    up = parts.get("lora_B.weight")
    if up is None or up.read(0, up.shape[0], ALL_COLUMNS).any():
        raise _only_merged(adapter, f"changes {module}, which is outside the language model")


def _only_merged(adapter: Adapter, cause: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The PEFT adapter in {adapter.checkpoint.origin} {cause}, so it cannot be applied to a "
        f"GGUF model; {_MERGE}"
    )
