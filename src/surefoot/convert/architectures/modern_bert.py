"""ModernBERT: an encoder with RoPE, a gated feed-forward, and windows in most layers."""

from dataclasses import replace

from gguf import PoolingType

from surefoot.convert.architectures import bert
from surefoot.convert.architectures.decoder import LONGEST_LIST, layer_kinds, require_class
from surefoot.convert.architectures.rope import describe_rope, rope_settings, unscaled
from surefoot.convert.documents import Document
from surefoot.convert.layout import Metadata, ModelLayout, TensorRule, weight, with_biases

_PERIOD = 3  # Readers assume it. The first layer of each period has no window.
_KINDS = ("full_attention", "sliding_attention")


def describe_modern_bert(config: Document) -> ModelLayout:
    require_class(config, *bert.ENCODER_CLASSES, bert.CLASSIFIER)
    config.require("hidden_activation", "gelu", "gelu_pytorch_tanh", "silu")
    config.require("is_causal", False)
    vocab_size = config.count("vocab_size", 50368)
    width = config.count("hidden_size", 768)
    inner = config.count("intermediate_size", 1152)
    blocks = config.count("num_hidden_layers", 22, most=LONGEST_LIST)
    heads = config.count("num_attention_heads", 12)

    def part(target: str, source: str, *shape: int) -> TensorRule:
        return weight(f"blk.{{}}.{target}", f"layers.{{}}.{source}", *shape)

    first_norm = _biased_if(config, "norm_bias", part("attn_norm", "attn_norm", width))
    block = [
        *_biased_if(
            config,
            "attention_bias",
            part("attn_qkv", "attn.Wqkv", 3 * width, width),
            part("attn_output", "attn.Wo", width, width),
        ),
        *_biased_if(config, "norm_bias", part("ffn_norm", "mlp_norm", width)),
        *_biased_if(
            config,
            "mlp_bias",
            part("ffn_up", "mlp.Wi", 2 * inner, width),
            part("ffn_down", "mlp.Wo", width, inner),
        ),
    ]
    encoder = ModelLayout(
        architecture="modern-bert",
        vocab_size=vocab_size,
        metadata={
            "vocab_size": vocab_size,
            "context_length": config.count("max_position_embeddings", 8192),
            "embedding_length": width,
            "feed_forward_length": inner,
            "block_count": blocks,
            "hidden_activation": config.optional("hidden_activation", str) or "gelu",
            "attention.head_count": heads,
            "attention.layer_norm_epsilon": config.number("norm_eps", 1e-5),
            "attention.causal": False,
            **_windows(config, blocks),
            **_ropes(config, width // heads),
        },
        model_rules=[
            weight("token_embd", "embeddings.tok_embeddings", vocab_size, width),
            *_biased_if(
                config,
                "norm_bias",
                weight("token_embd_norm", "embeddings.norm", width),
                weight("output_norm", "final_norm", width),
            ),
        ],
        block_count=blocks,
        # The embedding's norm serves the first layer.
        block_rules=lambda index: first_norm + block if index else block,
        usual_name=_encoder_name,
    )
    return _with_classifier(encoder, config, width) if bert.is_classifier(config) else encoder


def _biased_if(config: Document, flag: str, *weights: TensorRule) -> list[TensorRule]:
    return with_biases(*weights) if config.optional(flag, bool) else list(weights)


def _windows(config: Document, blocks: int) -> Metadata:
    period = config.count("global_attn_every_n_layers", _PERIOD)
    periodic = [_KINDS[block % period != 0] for block in range(blocks)]
    kinds = layer_kinds(config, blocks, _KINDS, periodic)
    sliding = [kind == _KINDS[True] for kind in kinds]
    return {
        "attention.sliding_window": config.count("local_attention", 128),
        "attention.sliding_window_pattern": period if kinds == periodic else sliding,
    }


def _ropes(config: Document, head_size: int) -> Metadata:
    def base(layer_type: str, older_spelling: str, usual: float) -> float:
        older = {"rope_theta": config.number(older_spelling, usual)}
        settings = rope_settings(Document(config.origin, config.fields | older), layer_type)
        return describe_rope(settings, head_size, {"default": unscaled}).base

    full = base("full_attention", "global_rope_theta", 160_000)
    # In the first releases of transformers, null meant that all layers turn alike.
    is_alike = config.fields.get("local_rope_theta", 0) is None
    local = base("sliding_attention", "local_rope_theta", full if is_alike else 10_000)
    return {"rope.freq_base": full, "rope.freq_base_swa": local, "rope.scaling.type": "none"}


def _classifier_name(stored: str) -> str:
    return stored.removeprefix("model.")


def _encoder_name(stored: str) -> str | None:
    return None if stored.startswith(("head.", "decoder.")) else _classifier_name(stored)


def _with_classifier(encoder: ModelLayout, config: Document, width: int) -> ModelLayout:
    config.require("classifier_activation", "gelu", "silu", "tanh")
    config.require("classifier_pooling", "cls", "mean")
    pooling = PoolingType[(config.optional("classifier_pooling", str) or "cls").upper()]
    settings: Metadata = {
        "classifier.activation": config.optional("classifier_activation", str) or "gelu",
        "classifier.pooling_type": int(pooling),
    }
    pooler = [
        *_biased_if(config, "classifier_bias", weight("cls", "head.dense", width, width).in_f32()),
        *_biased_if(config, "norm_bias", weight("cls.norm", "head.norm", width)),
    ]
    pooled = replace(
        encoder,
        metadata=encoder.metadata | settings,
        model_rules=encoder.model_rules + pooler,
        usual_name=_classifier_name,
    )
    return bert.with_classifier(pooled, config, width)
