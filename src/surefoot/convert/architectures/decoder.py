"""What the decoders that descend from Llama share: settings, tensor names and parts of a block."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from surefoot.convert.architectures.rope import (
    USUAL_SCALINGS,
    Rope,
    Scalings,
    describe_rope,
    pair_adjacent_rows,
    rope_settings,
)
from surefoot.convert.documents import Document
from surefoot.convert.layout import Metadata, ModelLayout, TensorRule, weight
from surefoot.convert.tensors import mapped
from surefoot.errors import ModelFileError, ModelWarning, UnsupportedModelError
from surefoot.util.warn import warn

# Far beyond any real count of blocks or experts, and it keeps a damaged config from sizing a list.
LONGEST_LIST = 1 << 16

VISION_MODULES = (
    "visual|vision_tower|vision_model|vision_embedder|embed_vision|multi_modal_projector|connector"
)

_PREFIXES = re.compile(r"(model\.|language_model\.|text_model\.)*")
# Other modalities, multi-token prediction, and a derived table that old checkpoints saved.
_SKIPPED = re.compile(rf"({VISION_MODULES}|audio_tower|embed_audio|mtp)\..*|.*rotary_emb\.inv_freq")


class Decoder:
    """A family adds to `metadata`, and then asks for the `layout` of its blocks."""

    def __init__(
        self,
        config: Document,
        defaults: Mapping[str, Any],
        activations: tuple[str, ...] = ("silu", "swish"),
    ) -> None:
        """`defaults` are what transformers assumes where the family's config is silent."""
        self.config = config = config.with_defaults(defaults)
        require_class(config, "ForCausalLM", "ForConditionalGeneration", "Model")
        config.require(config.spelling("hidden_activation", "hidden_act"), *activations)
        config.require("is_causal", True)
        config.require("use_bidirectional_attention", False, "vision")
        self.vocab_size = config.count("vocab_size")
        self.width = config.count("hidden_size")
        self.blocks = config.count("num_hidden_layers")
        self.heads = config.count("num_attention_heads")
        self.kv_heads = config.count("num_key_value_heads", self.heads)
        self.head_size = config.count("head_dim", self.width // self.heads)
        self.tied = bool(config.optional("tie_word_embeddings", bool))
        self.context = config.count("max_position_embeddings", 2048)
        self.metadata: Metadata = {
            "vocab_size": self.vocab_size,
            "context_length": self.context,
            "embedding_length": self.width,
            "block_count": self.blocks,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        }
        if config.fields.get("intermediate_size") is not None:
            self.metadata["feed_forward_length"] = self.ffn_width

    @property
    def ffn_width(self) -> int:
        return self.config.count("intermediate_size")

    def rope(
        self,
        scalings: Scalings = USUAL_SCALINGS,
        *,
        may_be_partial: bool = False,
        layer_type: str | None = None,
    ) -> Rope:
        config = self.config.with_defaults({"max_position_embeddings": self.context})
        settings = rope_settings(config, layer_type)
        fraction = settings.number("partial_rotary_factor", 1)
        if not may_be_partial or fraction > 1:
            settings.require("partial_rotary_factor", 1)
        return describe_rope(settings, int(self.head_size * fraction), scalings)

    def all_but_every(self, period: int) -> list[bool]:
        blocks = self.config.count("num_hidden_layers", most=LONGEST_LIST)
        return [(block + 1) % period != 0 for block in range(blocks)]

    def layers_that_are(self, kind: str, period: int) -> list[bool]:
        """The others have full attention. Unless the config lists them, those end each period."""
        if self.config.fields.get("layer_types") is None:
            return self.all_but_every(period)
        return [one == kind for one in self.layer_kinds(kind, "full_attention")]

    def layer_kinds(self, *known: str, default: list[str] | None = None) -> list[str]:
        return layer_kinds(self.config, self.blocks, known, default)

    def attend_only_in(self, layers: list[bool]) -> None:
        """GGUF marks the other layers by giving them no key-value heads."""
        self.metadata["attention.head_count_kv"] = [self.kv_heads * each for each in layers]

    def sliding_layers(self, period: int) -> list[bool]:
        period = self.config.count("sliding_window_pattern", period)
        return self.layers_that_are("sliding_attention", period)

    def add_window(self, period: int) -> None:
        """Readers assume `period`, so only another pattern is recorded."""
        window = self.config.count("sliding_window", self.context)
        self.metadata["attention.sliding_window"] = window
        if (sliding := self.sliding_layers(period)) != self.all_but_every(period):
            self.metadata["attention.sliding_window_pattern"] = sliding

    def cut_context_to_window(self) -> None:
        """For architectures in which GGUF has no window."""
        window = self.config.count("sliding_window", self.context)
        if window < self.context:
            warn(
                f"{self.config.origin} sets a sliding window of {window} tokens, so the model's "
                f"context is cut from {self.context} to {window}, within which its answers "
                "are exact",
                ModelWarning,
            )
            self.metadata["context_length"] = window

    def norm(self, target: str, source: str) -> TensorRule:
        return block_weight(target, source, self.width)

    def attention(
        self, head_size: int | None = None, kv_heads: int | None = None
    ) -> list[TensorRule]:
        """Queries, keys, values and the output, in that order."""
        head_size, width = head_size or self.head_size, self.width
        queries, keys = self.heads * head_size, (kv_heads or self.kv_heads) * head_size
        return [
            block_weight("attn_q", "self_attn.q_proj", queries, width),
            block_weight("attn_k", "self_attn.k_proj", keys, width),
            block_weight("attn_v", "self_attn.v_proj", keys, width),
            block_weight("attn_output", "self_attn.o_proj", width, queries),
        ]

    def paired_attention(self) -> list[TensorRule]:
        query, key, *others = self.attention()
        pair = partial(pair_adjacent_rows, head_size=self.head_size)
        return [query.viewed(pair), key.viewed(pair), *others]

    def head_norms(self, head_size: int | None = None) -> list[TensorRule]:
        size = head_size or self.head_size
        return [block_weight(f"attn_{x}_norm", f"self_attn.{x}_norm", size) for x in "qk"]

    def feed_forward(
        self, inner: int | None = None, suffix: str = "", module: str = "mlp"
    ) -> list[TensorRule]:
        inner = inner or self.ffn_width
        return [
            block_weight(f"ffn_gate{suffix}", f"{module}.gate_proj", inner, self.width),
            block_weight(f"ffn_up{suffix}", f"{module}.up_proj", inner, self.width),
            block_weight(f"ffn_down{suffix}", f"{module}.down_proj", self.width, inner),
        ]

    def block(
        self,
        attention: list[TensorRule],
        feed_forward: list[TensorRule],
        second_norm: str = "ffn_norm",
    ) -> list[TensorRule]:
        return [
            self.norm("attn_norm", "input_layernorm"),
            *attention,
            self.norm(second_norm, "post_attention_layernorm"),
            *feed_forward,
        ]

    def layout(
        self,
        architecture: str,
        rope: Rope,
        block: list[TensorRule] | Callable[[int], Iterable[TensorRule]],
        *,
        norms_add_one: bool = False,
        has_biases: bool = False,
    ) -> ModelLayout:
        if not has_biases:
            self.config.require("attention_bias", False)
            self.config.require("mlp_bias", False)
        final_norm = weight("output_norm", "model.norm", self.width)
        return ModelLayout(
            architecture=architecture,
            vocab_size=self.vocab_size,
            metadata=self.metadata | rope.metadata,
            model_rules=[
                *vocabulary_rules("model.embed_tokens", self.vocab_size, self.width, self.tied),
                plus_one(final_norm) if norms_add_one else final_norm,
            ],
            block_count=self.blocks,
            block_rules=block if callable(block) else lambda _: block,
            computed=rope.tensors,
            usual_name=usual_name,
        )


def layer_kinds(
    config: Document, blocks: int, known: Iterable[str], default: list[str] | None = None
) -> list[str]:
    kinds = config.optional("layer_types", list) or default or []
    if len(kinds) != blocks:
        raise ModelFileError(
            f"layer_types in {config.origin} has {len(kinds)} entries; it must have one "
            f"for each of the {blocks} layers"
        )
    for one in kinds:
        Document(config.origin, {"layer_types": one}).require("layer_types", *known)
    return kinds


def block_weight(target: str, source: str, *shape: int) -> TensorRule:
    return weight(f"blk.{{}}.{target}", f"model.layers.{{}}.{source}", *shape)


def block_tensor(target: str, source: str, *shape: int) -> TensorRule:
    """For names that do not both end in `.weight`."""
    return TensorRule(f"blk.{{}}.{target}", f"model.layers.{{}}.{source}", shape)


def convolution(target: str, source: str, channels: int, taps: int) -> TensorRule:
    """Readers take these only in F32, and without their middle axis."""
    rule = block_weight(target, source, channels, 1, taps).in_f32()
    return rule.viewed(partial(replace, shape=(channels, taps)))


def with_final_norm(layout: ModelLayout, target: str, source: str) -> ModelLayout:
    *others, norm = layout.model_rules
    return replace(layout, model_rules=[*others, weight(target, source, *norm.shape)])


def plus_one(norm: TensorRule) -> TensorRule:
    """Some families scale by one more than the stored weight. GGUF stores the scale."""
    return norm.viewed(lambda tensor: mapped(tensor, lambda rows: rows + 1))


def vocabulary_rules(table: str, vocab_size: int, width: int, tied: bool) -> list[TensorRule]:
    """The embedding and the output. A tied matrix may be saved under either of its names."""
    embedding = weight("token_embd", table, vocab_size, width)
    output = weight("output", "lm_head", vocab_size, width)
    if not tied:
        return [embedding, output]
    as_output = replace(embedding, source=output.source)
    return [replace(embedding, fallback=as_output), replace(output, optional=True)]


def usual_name(stored: str) -> str | None:
    """Multimodal models nest the text model, and one without a head drops its prefix."""
    name = _PREFIXES.sub("", stored, count=1)
    if _SKIPPED.fullmatch(name):
        return None
    return name if name.startswith("lm_head.") else f"model.{name}"


def require_class(config: Document, *endings: str) -> None:
    classes = config.optional("architectures", list)
    if classes and not any(str(name).endswith(endings) for name in classes):
        raise UnsupportedModelError(
            f"{config.origin} describes a {classes[0]}, whose head is not supported; use a model "
            f"whose class ends in {' or '.join(endings)}"
        )
