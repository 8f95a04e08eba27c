"""A tiny random model of each family that can see, and what transformers makes of pictures with it.

As in hf_families.py, checkpoints and answers are kept in build/test-models.
"""

import importlib.metadata
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from support import peer
from support.hf_families import FAMILIES
from support.hf_family import CACHE, digest, kept
from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.converter import convert_checkpoint, convert_projector

_SUPPORT = Path(__file__).parent
_BUILDERS = ("hf_vision_building.py", "hf_building.py", "hf_models.py", "pictures.py")

# A part is a text, or the width and height of a picture. No family takes these sizes as they are.
CONVERSATIONS = {
    "one": [("user", ["Look at this:", (205, 131), "What does it show?"])],
    "several": [
        ("user", [(90, 150), "The sky is blue because air scatters short waves of light."]),
        ("assistant", ["She counted 12 ships."]),
        ("user", [(131, 70), (100, 100), "And these two?"]),
    ],
}


class Answer(NamedTuple):
    input_ids: np.ndarray  # With the family's image token in each of a picture's rows.
    is_picture: np.ndarray
    embeddings: np.ndarray  # Of those rows: what the text model takes, then any deepstack slices.
    logits: np.ndarray


@dataclass(frozen=True)
class Processing:
    processor: str  # transformers' names.
    image_processor: str
    placeholder: str  # What the chat template writes for a picture.
    markers: dict[str, str]  # The tokenizer's special tokens, by role.
    image_settings: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class VisionFamily:
    model_class: str
    text: dict[str, Any]
    vision: dict[str, Any]
    processing: Processing
    wrapper: dict[str, Any] = field(default_factory=dict)  # The rest of the config.
    gains: dict[str, float] = field(default_factory=dict)  # For weights whose names end so.
    options: dict[str, Any] = field(default_factory=dict)  # Llama's, to match the processor.

    def varied(self, **changes: dict[str, Any]) -> "VisionFamily":
        """Adds to the dictionaries of these names, here or in `processing`."""

        def changed(holder: Any) -> Any:
            own = changes.keys() & vars(holder)
            return replace(holder, **{key: getattr(holder, key) | changes[key] for key in own})

        return replace(changed(self), processing=changed(self.processing))

    def in_whole_blocks(self) -> "VisionFamily":
        """With a tower of a width that a quantized format can hold."""
        if self.vision.get("hidden_size") != _TOWER["hidden_size"]:
            return self
        sizes = ("hidden_size", "num_heads", "num_attention_heads", "num_key_value_heads")
        return self.varied(
            vision={key: 2 * self.vision[key] for key in sizes if key in self.vision}
        )

    def folder(self) -> Path:
        """The F32 checkpoint, whose weights BF16 can hold. It is shared: copy it to change it."""
        return self._built() / "checkpoint"

    def messages(self, conversation: str) -> list[dict[str, Any]]:
        return messages_of(conversation, self._built())

    def answer(self, conversation: str) -> Answer:
        return Answer(**np.load(self._built() / f"{conversation}.npz"))

    def files(self, destination: Path, weight_format: str = "f32") -> tuple[Path, Path]:
        return converted_files(self.folder(), destination, weight_format)

    def peer_files(self) -> tuple[Path, Path]:
        """The model and its mmproj in F32, as llama.cpp's converters write them."""

        def build(draft: Path) -> None:
            draft.mkdir()
            options = ["--no-mtp"] if "mtp_num_hidden_layers" in self.text else []
            peer.convert({self.folder(): draft / "model.gguf"}, *options)
            if self.vision.get("model_type") == "clip_vision_model":
                peer.convert_llava(self.folder(), draft / "mmproj.gguf")
            else:
                peer.convert({self.folder(): draft / "mmproj.gguf"}, "--mmproj")

        folder = kept(self._built() / f"peer-{digest(peer.converter_version())}", build)
        return folder / "model.gguf", folder / "mmproj.gguf"

    def _built(self) -> Path:
        def build(draft: Path) -> None:
            from support.hf_vision_building import build

            build(self, draft)

        sources = [(_SUPPORT / name).read_bytes() for name in _BUILDERS]
        versions = [importlib.metadata.version(name) for name in ("transformers", "pillow")]
        key = digest(self, CONVERSATIONS, sources, versions)
        return kept(CACHE / f"vision-{key}", build)


def converted_files(
    folder: Path, destination: Path, weight_format: str = "f32"
) -> tuple[Path, Path]:
    """The model and its mmproj, both in that format, as Surefoot's converter writes them."""
    names = [path.name for path in folder.iterdir()]
    checkpoint = Checkpoint(str(folder), "tiny", names, folder.joinpath)
    destination.mkdir(parents=True, exist_ok=True)
    model, mmproj = destination / "model.gguf", destination / "mmproj.gguf"
    convert_checkpoint(checkpoint, model, weight_format, False)
    convert_projector(checkpoint, mmproj, weight_format, False)
    return model, mmproj


def picture_path(size: tuple[int, int], folder: Path) -> Path:
    return folder / "{}x{}.png".format(*size)


def messages_of(conversation: str, folder: Path) -> list[dict[str, Any]]:
    """In OpenAI's shape, with the paths of the pictures in `folder`."""

    def part(one: str | tuple[int, int]) -> dict[str, Any]:
        if isinstance(one, str):
            return {"type": "text", "text": one}
        return {"type": "image_url", "image_url": {"url": str(picture_path(one, folder))}}

    turns = CONVERSATIONS[conversation]
    return [{"role": role, "content": [*map(part, parts)]} for role, parts in turns]


def _text(family: str, **changes: Any) -> dict[str, Any]:
    # llama.cpp gives some towers the text model's epsilon, which is right for the releases.
    usual = {"rms_norm_eps": 1e-6, "max_position_embeddings": 2048}
    return FAMILIES[family].config | usual | changes


def _mrope(*sections: int, **settings: Any) -> dict[str, Any]:
    rope = {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [*sections], **settings}
    return {"rope_parameters": rope}


_COLOURS = {"image_mean": [0.48, 0.45, 0.4], "image_std": [0.27, 0.26, 0.28]}
# Heads of 72, as SigLIP has, and widths that no block of a quantized format divides. With
# fewer layers, llama.cpp's converter cannot name a projector's second matrix.
_TOWER = {"hidden_size": 144, "intermediate_size": 104, "num_hidden_layers": 3}
_TOWER |= {"num_attention_heads": 2}
_SIGLIP = _TOWER | {"layer_norm_eps": 1e-3, "hidden_act": "gelu_pytorch_tanh"}

_QWEN_MARKERS = {
    "vision_start": "<|vision_start|>",
    "image": "<|image_pad|>",
    "vision_end": "<|vision_end|>",
    "video": "<|video_pad|>",
}


def _qwen_processing(processor: str, patch: int) -> Processing:
    cell = (2 * patch) ** 2
    size = {"shortest_edge": 8 * cell, "longest_edge": 4096 * cell}
    placeholder = "<|vision_start|><|image_pad|><|vision_end|>"
    settings = _COLOURS | {"patch_size": patch, "size": size}
    return Processing(processor, "Qwen2VLImageProcessorPil", placeholder, _QWEN_MARKERS, settings)


_QWEN3_VL = VisionFamily(
    "Qwen3VLForConditionalGeneration",
    _text("qwen3", num_hidden_layers=3, **_mrope(6, 5, 5, mrope_interleaved=True)),
    {"hidden_size": 144, "intermediate_size": 104, "depth": 3, "num_heads": 2, "patch_size": 16}
    | {"num_position_embeddings": 25, "out_hidden_size": 64, "deepstack_visual_indexes": [0, 1]},
    _qwen_processing("Qwen3VLProcessor", 16),
)
_QWEN2_VL = VisionFamily(
    "Qwen2VLForConditionalGeneration",
    _text("qwen2", **_mrope(4, 6, 6)),
    {"embed_dim": 160, "mlp_ratio": 2, "hidden_size": 128, "depth": 3, "num_heads": 2},
    _qwen_processing("Qwen2VLProcessor", 14),
)

_GEMMA4_MARKERS = {"boi": "<|image>", "image": "<|image|>", "eoi": "<image|>", "video": "<|video|>"}
_GEMMA4_MARKERS |= {"boa": "<|audio>", "audio": "<|audio|>", "eoa": "<audio|>"}
_GEMMA4 = VisionFamily(
    "Gemma4ForConditionalGeneration",
    _text(
        "gemma4-moe",
        enable_moe_block=False,
        **dict.fromkeys(("num_experts", "top_k_experts", "moe_intermediate_size")),
        layer_types=["sliding_attention", "full_attention"] * 2,
        num_hidden_layers=4,
        sliding_window=80,
        use_bidirectional_attention="vision",
    ),
    _TOWER
    | {"num_key_value_heads": 2, "head_dim": 72, "position_embedding_size": 160}
    | {"standardize": True},
    Processing(
        "Gemma4Processor",
        "Gemma4ImageProcessorPil",
        "<|image|>",
        _GEMMA4_MARKERS,
        {"max_soft_tokens": 70},
    ),
    # Attention has no scale of its own, and the pooled values are multiplied by the width's root.
    gains={"q_norm.weight": 0.2, "std_bias": 10},
    options={"image_max_tokens": 70},
)

_PLACES = {f"row{r}{c}": f"<row_{r}_col_{c}>" for r in (1, 2, 3) for c in (1, 2, 3)}
_SMOLVLM = VisionFamily(
    "Idefics3ForConditionalGeneration",
    _text("llama", model_type="llama", architectures=["VLlama3ForCausalLM"]),
    _SIGLIP | {"image_size": 96, "patch_size": 8},
    Processing(
        "Idefics3Processor",
        "Idefics3ImageProcessorPil",
        "<image>",
        {"image": "<image>", "around": "<fake_token_around_image>", "overview": "<global-img>"}
        # llama.cpp needs the blank line before the overview to be one token, as it is in SmolVLM.
        | {"end": "<end_of_utterance>", "blank": "\n\n", **_PLACES},
        _COLOURS | {"size": {"longest_edge": 288}, "max_image_size": {"longest_edge": 96}},
        {"image_seq_len": 9},
    ),
    {"scale_factor": 4},
)


def _pixtral_processing(cell: int) -> Processing:
    markers = {"image": "[IMG]", "row_end": "[IMG_BREAK]", "end": "[IMG_END]"}
    sizes = {"size": {"longest_edge": 168}, "patch_size": {"height": cell, "width": cell}}
    names = "PixtralProcessor", "PixtralImageProcessorPil"
    return Processing(*names, "[IMG]", markers, _COLOURS | sizes)


_MISTRAL3 = VisionFamily(
    "Mistral3ForConditionalGeneration",
    _text("mistral3", rms_norm_eps=1e-5),
    _TOWER
    | {"model_type": "pixtral", "hidden_size": 128, "hidden_act": "silu"}
    | {"image_size": 168, "patch_size": 14},
    _pixtral_processing(28),
)

_QWEN35 = replace(
    _QWEN3_VL,
    model_class="Qwen3_5ForConditionalGeneration",
    text=_text("qwen35", mtp_num_hidden_layers=0),
    vision=_QWEN3_VL.vision | {"deepstack_visual_indexes": []},
)
# Every expert is used, since among so many rows some would nearly tie.
_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 3, "moe_intermediate_size": 96}

VISION_FAMILIES = {
    "qwen35": _QWEN35,
    "qwen35moe": replace(
        _QWEN35,
        model_class="Qwen3_5MoeForConditionalGeneration",
        text=_text("qwen35moe", mtp_num_hidden_layers=0, **_EXPERTS),
    ),
    "qwen3vl": _QWEN3_VL,
    "qwen3vlmoe": replace(
        _QWEN3_VL,
        model_class="Qwen3VLMoeForConditionalGeneration",
        text=_QWEN3_VL.text | _EXPERTS,
    ),
    "qwen25vl": replace(
        _QWEN2_VL,
        model_class="Qwen2_5_VLForConditionalGeneration",
        vision={"hidden_size": 160, "intermediate_size": 108, "out_hidden_size": 128}
        | {"depth": 4, "num_heads": 2, "fullatt_block_indexes": [1, 3]},
        processing=_qwen_processing("Qwen2_5_VLProcessor", 14),
    ),
    "qwen2vl": _QWEN2_VL,
    "gemma4": _GEMMA4,
    # llama.cpp knows by this width, E2B's, that the rows of a picture are causal.
    "gemma4-e": replace(
        _GEMMA4,
        text=_text("gemma4", hidden_size=1536),
        vision=_GEMMA4.vision
        | {"hidden_size": 128, "head_dim": 64, "standardize": False, "use_clipped_linears": True},
        wrapper={"audio_config": FAMILIES["gemma4"].wrapper["audio_config"]},
    ),
    # Its window is shorter than a picture. Its own image processor needs torchvision, and gives
    # what Gemma 4's does with patches three times as wide.
    "gemma4-unified": replace(
        _GEMMA4,
        model_class="Gemma4UnifiedForConditionalGeneration",
        text=_GEMMA4.text | {"sliding_window": 40},
        vision={"mm_embed_dim": 64, "output_proj_dims": 64, "mm_posemb_size": 70},
        processing=replace(
            _GEMMA4.processing,
            processor="Gemma4UnifiedProcessor",
            image_settings={"max_soft_tokens": 70, "patch_size": 48, "pooling_kernel_size": 1},
        ),
        wrapper={"audio_config": {"audio_embed_dim": 640}},
    ),
    "gemma3": VisionFamily(
        "Gemma3ForConditionalGeneration",
        _text("gemma3-linear", sliding_window=24),
        _SIGLIP | {"image_size": 224, "patch_size": 14, "vision_use_head": False},
        Processing(
            "Gemma3Processor",
            "Gemma3ImageProcessorPil",
            "<start_of_image>",
            {"boi": "<start_of_image>", "image": "<image_soft_token>", "eoi": "<end_of_image>"},
            _COLOURS | {"size": {"height": 224, "width": 224}, "image_seq_length": 16},
            {"image_seq_length": 16},
        ),
        {"mm_tokens_per_image": 16},
    ),
    "smolvlm": _SMOLVLM,
    "smolvlm2": replace(_SMOLVLM, model_class="SmolVLMForConditionalGeneration"),
    "mistral3": _MISTRAL3,
    "pixtral": replace(
        _MISTRAL3,
        model_class="LlavaForConditionalGeneration",
        vision=_MISTRAL3.vision | {"hidden_act": "gelu"},
        processing=_pixtral_processing(14),
        wrapper={"vision_feature_layer": -1, "vision_feature_select_strategy": "full"},
    ),
    "llava": VisionFamily(
        "LlavaForConditionalGeneration",
        _text("llama", model_type="llama"),
        _TOWER
        | {"model_type": "clip_vision_model", "hidden_size": 128}
        | {"image_size": 70, "patch_size": 14},
        Processing(
            "LlavaProcessor",
            "LlavaImageProcessorPil",
            "<image>\n",
            {"image": "<image>"},
            _COLOURS | {"size": {"shortest_edge": 70}, "crop_size": 70, "do_pad": True},
            {"patch_size": 14, "vision_feature_select_strategy": "default"}
            | {"num_additional_image_tokens": 1},
        ),
    ),
}
