"""What a GGUF file's header says of its model. Any key may be missing, or of the wrong type."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from surefoot.chat.templates.formats import FILE_DEFAULT, chat_templates
from surefoot.errors import SurefootError
from surefoot.native.model_file import ArrayValue, ModelFile, TensorInfo
from surefoot.scheduler.heads import projection_names


@dataclass(frozen=True)
class FormatUse:
    tensors: int
    bytes: int
    share: float  # Of all tensors' bytes.


@dataclass(frozen=True)
class TowerSummary:
    kind: str | None  # llama.cpp's projector type, which Ollama's files and the oldest lack.
    layers: int | None
    width: int | None
    image_size: int | None
    patch_size: int | None
    model_width: int | None  # Of the language model that it is for.
    has_audio: bool


@dataclass(frozen=True)
class ModelSummary:
    path: str
    gguf_version: int
    name: str | None
    architecture: str | None
    parameters: int
    file_bytes: int  # Of all the parts.
    parts: int
    formats: dict[str, FormatUse]  # The largest first.
    layers: int | None
    width: int | None
    embedding_length: int | None  # Only where a projection follows the hidden states.
    heads: int | None
    kv_heads: int | None
    experts: int | None
    context_length: int | None
    vocabulary_size: int | None
    tokenizer: str | None
    has_chat_template: bool
    tower: TowerSummary | None  # Of a projector, or one inside a model's file.


def summarize(path: Path, file: ModelFile) -> ModelSummary:
    tensors = file.tensors()
    strings = {key: value for key, value in file.metadata.items() if isinstance(value, str)}
    tokens = file.metadata.get("tokenizer.ggml.tokens")
    parts = file.metadata.get("split.count")
    return ModelSummary(
        path=str(path),
        gguf_version=file.gguf_version,
        name=strings.get("general.name"),
        architecture=strings.get("general.architecture"),
        parameters=sum(tensor.size for tensor in tensors),
        file_bytes=file.size,
        parts=parts if isinstance(parts, int) and parts > 1 else 1,
        formats=_formats(tensors),
        layers=_layer_count(file),
        width=_setting(file, "embedding_length"),
        embedding_length=_projected_length(file),
        heads=_setting(file, "attention.head_count"),
        kv_heads=_setting(file, "attention.head_count_kv"),
        experts=_setting(file, "expert_count"),
        context_length=_setting(file, "context_length"),
        vocabulary_size=(
            tokens.length if isinstance(tokens, ArrayValue) else _setting(file, "vocab_size")
        ),
        tokenizer=strings.get("tokenizer.ggml.model"),
        has_chat_template=FILE_DEFAULT in chat_templates(strings),
        tower=_tower(file, strings),
    )


def weight_bytes_per_token(file: ModelFile) -> int:
    """Generation reads every tensor, but of the embeddings only a row, unless they are the output
    matrix too, and of the experts only those that a token is routed to. Without guesses,
    it reads no layer for multi-token prediction, and it never reads a tower in the file."""
    unused = "mtp.", f"blk.{_layer_count(file)}.", "v.", "a.", "mm."
    sizes = {each.name: each.bytes for each in file.tensors() if not each.name.startswith(unused)}
    unread = sizes.get("token_embd.weight", 0) if "output.weight" in sizes else 0
    unread += sizes.get("per_layer_token_embd.weight", 0) + sizes.get("position_embd.weight", 0)
    if experts := _setting(file, "expert_count"):
        idle = experts - (_setting(file, "expert_used_count") or experts)
        unread += sum(size for name, size in sizes.items() if "_exps." in name) * idle // experts
    return sum(sizes.values()) - unread


def _tower(file: ModelFile, strings: dict[str, str]) -> TowerSummary | None:
    sizes = ("block_count", "embedding_length", "image_size", "patch_size", "projection_dim")
    layers, width, image, patch, model_width = (_setting(file, f"vision.{key}") for key in sizes)
    if not (layers or width or patch):
        return None
    kind = strings.get("clip.vision.projector_type") or strings.get("clip.projector_type")
    if file.setting("has_llava_projector"):  # Its size is that of CLIP's own projection.
        kind, model_width = kind or "mlp", None
    has_audio = bool(file.setting("has_audio_encoder"))
    return TowerSummary(kind, layers, width, image, patch, model_width, has_audio)


def _projected_length(file: ModelFile) -> int | None:
    last = [f"{name}.weight" for name in projection_names(file)[-1:]]
    return next((math.prod(each.shape[1:]) for each in file.tensors() if each.name in last), None)


def _layer_count(file: ModelFile) -> int | None:
    """A model's last blocks may be for multi-token prediction. An assistant's all are."""
    blocks, predicting = _setting(file, "block_count"), _setting(file, "nextn_predict_layers")
    return blocks - predicting if blocks and predicting and 0 < predicting < blocks else blocks


def _setting(file: ModelFile, key: str) -> int | None:
    """The largest, if each layer has its own."""
    value = file.setting(key)
    if isinstance(value, ArrayValue):
        with suppress(SurefootError):  # It may hold anything.
            return max(
                file.integers(f"{file.metadata['general.architecture']}.{key}"), default=None
            )
    return value if isinstance(value, int) else None


def _formats(tensors: list[TensorInfo]) -> dict[str, FormatUse]:
    sizes: dict[str, list[int]] = {}
    for tensor in tensors:
        sizes.setdefault(tensor.format, []).append(tensor.bytes)
    total = sum(tensor.bytes for tensor in tensors) or 1
    return {
        name: FormatUse(len(each), sum(each), sum(each) / total)
        for name, each in sorted(sizes.items(), key=lambda item: -sum(item[1]))
    }
