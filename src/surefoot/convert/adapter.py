"""A PEFT adapter beside the weights: which kinds can be merged, and into which tensors."""

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import regex

from surefoot.convert.checkpoint import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    PICKLED_ADAPTER,
    Checkpoint,
    holds_adapter,
)
from surefoot.convert.documents import Document, read_json, reading
from surefoot.convert.layout import ModelLayout, tied_sources
from surefoot.convert.low_rank import plus_product, plus_vector, with_magnitudes
from surefoot.convert.safetensors import read_header
from surefoot.convert.tensors import Tensor, transposed
from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.util.interrupts import reraise_interrupt

# In a model's metadata: the `digest` of the adapter that was merged into it.
MERGED_ADAPTER = "general.merged_adapter.sha256"

_MERGE = "merge it with peft's merge_and_unload()"
_CURE = f"{_MERGE}, or remove its files to run the base model"
_KEY = re.compile(
    r"(?:base_model\.model\.)?(?P<module>.+?)\.(?P<role>(?:lora_|base_layer\.).+|[^.]+)", re.S
)
# The other ways change the base model's weights when peft loads them.
_PLAIN_STARTS = (None, True, False, "gaussian", "eva", "orthogonal")
_VARIANT = re.compile(
    r"use_.+|.+_config|alora_invocation_tokens|layer_replication|target_parameters"
    r"|trainable_token_indices"
)
# These are merged, or matter only in training.
_HARMLESS = {"use_rslora", "use_dora", "eva_config", "runtime_config", "velora_config"}
_LINEAR = ("lora_A.weight", "lora_B.weight")
EMBEDDING_ROLES = ("lora_embedding_A", "lora_embedding_B")
_MAGNITUDES = ("lora_magnitude_vector", "lora_magnitude_vector.weight")
_MATCH_SECONDS = 5  # The patterns come from a stranger's file.


def read_adapter(
    checkpoint: Checkpoint, model_config: Document, *, alone: bool = False
) -> "Adapter | None":
    """Refuses what it can from the configuration, before any weights are downloaded. One that is
    `alone` was named as an adapter, and not found beside a model."""
    if not holds_adapter(checkpoint.files):
        return None
    origin, cure = checkpoint.origin, _MERGE if alone else _CURE
    if ADAPTER_WEIGHTS not in checkpoint.files and PICKLED_ADAPTER in checkpoint.files:
        raise UnsupportedModelError(
            f"{origin} holds a PEFT adapter as a pickle, {PICKLED_ADAPTER}, which is not read; "
            f"save it again as safetensors, or {cure}"
        )
    for name in {ADAPTER_CONFIG, ADAPTER_WEIGHTS}.difference(checkpoint.files):
        raise ModelFileError(
            f"{origin} holds half of a PEFT adapter, without {name}; add that"
            + ("" if alone else ", or remove the other half to run the base model")
        )
    config = read_json(checkpoint, ADAPTER_CONFIG)
    if (key := _unsupported_field(config.fields, model_config)) is not None:
        raise UnsupportedModelError(
            f"{origin} holds a PEFT adapter with {key} = {repr(config.fields.get(key))[:60]}, "
            f"which cannot be applied; {cure}"
        )
    return Adapter(checkpoint, config)


def _unsupported_field(fields: Mapping[str, object], model_config: Document) -> str | None:
    if fields.get("peft_type") != "LORA":
        return "peft_type"
    if fields.get("init_lora_weights") not in _PLAIN_STARTS:
        return "init_lora_weights"
    tasks = [None, "CAUSAL_LM", "FEATURE_EXTRACTION"]
    if "ForSequenceClassification" in str(model_config.fields.get("architectures")):
        tasks.append("SEQ_CLS")
    if fields.get("task_type") not in tasks:
        return "task_type"
    used = (key for key, value in fields.items() if value and key not in _HARMLESS)
    return next(filter(_VARIANT.fullmatch, used), None)


@dataclass(frozen=True)
class Adapter:
    checkpoint: Checkpoint
    config: Document

    def base(self) -> Checkpoint:
        """For a repository, transformers loads the model that the adapter names. The weights
        beside it may well have been merged already."""
        name = self.config.optional("base_model_name_or_path", str) or ""
        revision = self.config.optional("revision", str)
        return self.checkpoint.find_base(name, revision) or self.checkpoint

    def merged(self, layout: ModelLayout, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Nothing is computed until the result is read, a few rows at a time."""
        weights = _Weights(layout, stored, self.checkpoint.origin)
        # The text model's and a vision tower's go to different files.
        modules = {
            module: parts
            for module, parts in self.modules().items()
            if layout.usual_name(f"{module}.weight") is not None
        }
        for module, parts in modules.items():
            for role in [role for role in parts if not role.startswith("lora_")]:
                # A module that was trained whole is a copy, but a base layer is the model's own.
                own = role.removeprefix("base_layer.")
                weights.overwrite(f"{module}.{own}", parts.pop(role), with_twin=own != role)
        for module, parts in modules.items():
            if parts:
                self._merge(module, parts, weights)
        return weights.result()

    def digest(self) -> str:
        """Of its weights."""
        with reading(path := self.checkpoint.path_of(ADAPTER_WEIGHTS)), path.open("rb") as file:
            digest = hashlib.sha256()
            while piece := file.read(1 << 20):
                digest.update(piece)
        return digest.hexdigest()

    def modules(self) -> dict[str, dict[str, Tensor]]:
        """Each one's tensors, by their roles."""
        modules: dict[str, dict[str, Tensor]] = {}
        for stored in read_header(self.checkpoint.path_of(ADAPTER_WEIGHTS)):
            if not (key := _KEY.fullmatch(stored.name)):
                raise _unfit(self.checkpoint.origin, stored.name)
            modules.setdefault(key["module"], {})[key["role"]] = stored.as_floats()
        return modules

    def factors(
        self, module: str, parts: dict[str, Tensor], others: tuple[str, ...] = ()
    ) -> tuple[Tensor, Tensor, float]:
        """LoRA's A and B, and their product's scale. A linear module may have `others` too."""
        origin = self.checkpoint.origin
        roles = EMBEDDING_ROLES if EMBEDDING_ROLES[0] in parts else _LINEAR
        known = roles if roles == EMBEDDING_ROLES else (*roles, *others)
        for role in (*(parts.keys() - known), *(set(roles) - parts.keys())):
            raise _unfit(origin, f"{module}.{role}")
        down, up = (parts[role] for role in roles)
        if len(down.shape) != 2 or up.shape[1:] != down.shape[:1] or not (rank := down.shape[0]):
            raise _unfit(origin, down.source)
        is_stabilized = self.config.optional("use_rslora", bool)
        return down, up, self._alpha(module) / (math.sqrt(rank) if is_stabilized else rank)

    def usual_alpha(self) -> float:
        alpha = self.config.optional_number("lora_alpha")
        return 8 if alpha is None else alpha

    def _merge(self, module: str, parts: dict[str, Tensor], weights: "_Weights") -> None:
        name, origin = f"{module}.weight", self.checkpoint.origin
        down, up, scale = self.factors(module, parts, (*_MAGNITUDES, "lora_B.bias"))

        # A table has a row for each input, as have GPT-2's projections.
        by_input = EMBEDDING_ROLES[0] in parts or module.rpartition(".")[2].startswith("c_")
        left, right = (transposed(down), transposed(up)) if by_input else (up, down)
        base = weights.get(name, (left.shape[0], right.shape[1]))
        result = plus_product(base, left, right, scale)
        for magnitudes in filter(None, map(parts.get, _MAGNITUDES)):
            if magnitudes.shape != up.shape[:1]:
                raise _unfit(origin, magnitudes.source)
            result = with_magnitudes(result, magnitudes, of_columns=by_input)
        weights.set(name, result)
        if bias := parts.get("lora_B.bias"):
            base = weights.get(f"{module}.bias", bias.shape)
            weights.set(f"{module}.bias", plus_vector(base, bias, scale))

    @cached_property
    def _alpha_patterns(self) -> list[tuple[regex.Pattern[str], float]]:
        patterns = self.config.section("alpha_pattern")
        try:
            return [
                (regex.compile(rf"(?:.*\.)?(?:{key})"), patterns.optional_number(key) or 0)
                for key in patterns.fields
            ]
        except regex.error as error:
            raise ModelFileError(f"{patterns.origin} has a faulty pattern: {error}") from error

    def _alpha(self, module: str) -> float:
        for pattern, alpha in self._alpha_patterns:
            try:
                if pattern.fullmatch(module, timeout=_MATCH_SECONDS):
                    return alpha
            except TimeoutError as error:
                reraise_interrupt()
                raise ModelFileError(
                    f"A pattern in alpha_pattern of {self.config.origin} never ends; simplify it"
                ) from error
        return self.usual_alpha()


class _Weights:
    """A model's tensors, found by any of their spellings."""

    def __init__(self, layout: ModelLayout, stored: Mapping[str, Tensor], origin: str) -> None:
        self._usual, self._origin = layout.usual_name, origin
        self._names = {layout.usual_name(name): name for name in stored}
        self._tensors = dict(stored)
        # An adapter changes the embedding or the output alone, so a tied pair may have to part.
        self._pair = pair = tied_sources(layout)
        self._twin = None
        if len(present := [name for name in pair if name in self._names]) == 1:
            (original,), (absent,) = present, set(pair) - set(present)
            self._twin = (self._names[original], absent)
            self._names[absent] = absent
            self._tensors[absent] = replace(stored[self._names[original]], source=absent)
        self._changed: set[str] = set()

    def get(self, name: str, shape: tuple[int, ...]) -> Tensor:
        tensor = self._tensors.get(self._names.get(self._usual(name), ""))
        if tensor is None or tensor.packed is not None:
            raise _unfit(self._origin, name)
        if tensor.shape != shape:
            raise ModelFileError(
                f"The PEFT adapter in {self._origin} is for a {name} of shape {shape}, and the "
                f"model's is {tensor.shape}; use the base model that it was trained on, or {_CURE}"
            )
        return tensor

    def set(self, name: str, tensor: Tensor) -> None:
        key = self._names[self._usual(name)]
        self._tensors[key] = replace(tensor, source=self._tensors[key].source)
        self._changed.add(key)

    def overwrite(self, name: str, tensor: Tensor, *, with_twin: bool) -> None:
        for each in self._pair if with_twin and self._usual(name) in self._pair else [name]:
            self.get(each, tensor.shape)
            self.set(each, tensor)

    def result(self) -> dict[str, Tensor]:
        if self._twin and self._changed.isdisjoint(self._twin):
            del self._tensors[self._twin[1]]
        return self._tensors


def _unfit(origin: str, name: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"The PEFT adapter in {origin} cannot be applied, because of its tensor {name}; {_CURE}"
    )
