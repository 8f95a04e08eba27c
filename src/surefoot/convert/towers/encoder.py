"""What the towers share: the keys of an mmproj file, tensor names and parts of a block."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from surefoot.convert.architectures.decoder import LONGEST_LIST, VISION_MODULES
from surefoot.convert.documents import Document
from surefoot.convert.formats import WEIGHT_FORMATS
from surefoot.convert.layout import Metadata, ModelLayout, TensorRule, weight
from surefoot.convert.towers.settings import Colours, Settings
from surefoot.errors import ModelFileError

_OWN = re.compile(rf"(?:model\.)*(?:{VISION_MODULES})\.(?:vision_model\.|multimodal_embedder\.)?")
# SigLIP's head for captions, and derived tables that old checkpoints saved.
_SKIPPED = re.compile(r"head\..*|embeddings\.position_ids|.*\.inv_freq")
_LARGEST_PATCH = 1 << 10


@dataclass
class Encoder:
    """A family adds to `metadata`, whose keys lack `clip.`, and then asks for the `layout`."""

    settings: Settings
    config: Document  # The tower's own.
    layers: str  # The checkpoint's name for the list of blocks.
    width: int
    ffn_width: int
    blocks: int
    heads: int
    metadata: Metadata = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Settings, defaults: Mapping[str, object], layers: str) -> "Encoder":
        """`defaults` are what transformers assumes where the tower's config is silent."""
        config = settings.vision.with_defaults(defaults)
        for key in ("num_channels", "in_channels", "in_chans"):
            config.require(key, 3)
        width_key = config.spelling("embed_dim", "hidden_size")
        width = config.count(width_key)
        heads = config.count(config.spelling("num_heads", "num_attention_heads"))
        if width % heads:
            raise ModelFileError(
                f"{width_key} in {config.origin} is {width}; it must be a multiple of the "
                f"{heads} heads"
            )
        if "mlp_ratio" in defaults:
            ffn_width = width * config.count("mlp_ratio", most=(2**32 - 1) // width)
        else:
            ffn_width = config.count("intermediate_size")
        blocks = config.count(config.spelling("depth", "num_hidden_layers"), most=LONGEST_LIST)
        return cls(settings, config, layers, width, ffn_width, blocks, heads)

    @property
    def patch(self) -> int:
        return self.config.count("patch_size", most=_LARGEST_PATCH)

    def require_rope(self, base: float) -> None:
        """Readers take it from the kind of tower."""
        for place in (self.config, self.config.section("rope_parameters")):
            place.require("rope_theta", base)

    def part(self, target: str, source: str, *shape: int) -> TensorRule:
        return weight(f"v.blk.{{}}.{target}", f"{self.layers}.{{}}.{source}", *shape)

    def norms(self, **sources: str) -> list[TensorRule]:
        return [self.part(target, source, self.width) for target, source in sources.items()]

    def attention(self, module: str, output: str = "o") -> list[TensorRule]:
        """Queries, keys, values and the output, in that order."""
        names = {"q": "q", "k": "k", "v": "v", "out": output}
        return [
            self.part(f"attn_{target}", f"{module}.{source}_proj", self.width, self.width)
            for target, source in names.items()
        ]

    def feed_forward(self, up: str, down: str) -> list[TensorRule]:
        return [
            self.part("ffn_up", up, self.ffn_width, self.width),
            self.part("ffn_down", down, self.width, self.ffn_width),
        ]

    def gated_feed_forward(self, module: str) -> list[TensorRule]:
        gate = self.part("ffn_gate", f"{module}.gate_proj", self.ffn_width, self.width)
        return [gate, *self.feed_forward(f"{module}.up_proj", f"{module}.down_proj")]

    def patches(self, source: str) -> TensorRule:
        return unquantized(weight("v.patch_embd", source, self.width, 3, self.patch, self.patch))

    def layout(
        self, model_rules: list[TensorRule], block: list[TensorRule], colours: Colours, side: int
    ) -> ModelLayout:
        sizes: Metadata = {
            "has_vision_encoder": True,
            "vision.projection_dim": self.settings.text_width,
            "vision.image_size": side,
            "vision.patch_size": self.patch,
            "vision.embedding_length": self.width,
            "vision.feed_forward_length": self.ffn_width,
            "vision.block_count": self.blocks,
            "vision.attention.head_count": self.heads,
            "vision.image_mean": colours.mean,
            "vision.image_std": colours.deviation,
        }
        return ModelLayout(
            architecture="clip",
            vocab_size=0,
            metadata=sizes | self.metadata,
            model_rules=model_rules,
            block_count=self.blocks,
            block_rules=lambda _: block,
            usual_name=tower_name,
        )


def unquantized(rule: TensorRule) -> TensorRule:
    """For what llama.cpp uses as a convolution, which it has only in F16 and F32."""
    return replace(rule, substitutes=dict.fromkeys(WEIGHT_FORMATS, "f32") | {"f16": "f16"})


def tower_name(stored: str) -> str | None:
    """A tensor's name within the tower or the projector, wherever a checkpoint has put those."""
    prefix = _OWN.match(stored)
    name = stored[prefix.end() :] if prefix else None
    return None if name is None or _SKIPPED.fullmatch(name) else name
