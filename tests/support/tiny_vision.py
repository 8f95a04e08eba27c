"""Tiny random models that can see, each with its mmproj file, made without torch.

    model, mmproj = write_seeing_model(folder, "gemma3")

To make an odd or a damaged pair, change the `metadata` and `tensors` of a `SeeingModel`'s `text`
or `tower` before writing it. All have TinyModel's vocabulary and turns, and their family's markers.

| Family   | A picture becomes                                            | In the text model  |
|----------|--------------------------------------------------------------|--------------------|
| idefics3 | Up to 2 x 2 tiles and an overview, of 32 pixels and 16 rows  | Causal             |
| gemma3   | One square of 64 pixels and 16 rows                          | Two-way; a window  |
| qwen3vl  | A row for each 16 x 16 pixels                                | M-RoPE; deepstack  |
| mlp      | One square of 32 pixels and 16 rows (LLaVA)                  | Causal             |
| pixtral  | A row for each 16 x 16 pixels, up to 128 pixels a side       | Causal             |
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from support.plain_gguf import write_plain
from support.tiny_gguf import CHAT_TEMPLATE, SMALL, Shape, Tensor, TinyModel

SEEING_SHAPE = replace(SMALL, vocab_size=320, context_length=1024)
WINDOW = 24  # Of gemma3's first layer.

_WIDTH, _HIDDEN, _LAYERS = 32, 64, 2
_CONTROL = 3


class TinyTower:
    def __init__(self, text_width: int, format: str, seed: int) -> None:
        self.text_width, self._format = text_width, format
        self._rng = np.random.default_rng([seed, 1])
        self.tensors: dict[str, Tensor] = {}
        self.metadata: dict[str, Any] = {
            "general.architecture": "clip",
            "general.type": "mmproj",
            "clip.has_vision_encoder": True,
            "clip.use_gelu": True,
        }
        self.set(projection_dim=text_width, image_mean=[0.5] * 3, image_std=[0.5] * 3)
        self.set(embedding_length=_WIDTH, feed_forward_length=_HIDDEN, block_count=_LAYERS)
        self.set(attention__head_count=2, attention__layer_norm_epsilon=1e-6)

    def write(self, path: Path) -> Path:
        return write_plain(self, path)

    def set(self, **settings: Any) -> None:
        """Two underscores stand for a dot."""
        self.metadata |= {f"clip.vision.{k.replace('__', '.')}": v for k, v in settings.items()}

    def add(self, name: str, *shape: int, spread: float, mean: float = 0) -> None:
        self.tensors[name] = Tensor.of(self._rng.normal(mean, spread, shape))

    def add_norm(self, name: str, width: int = _WIDTH, bias: bool = True) -> None:
        self.add(f"{name}.weight", width, spread=0.25, mean=1)
        if bias:
            self.add(f"{name}.bias", width, spread=0.3)

    def add_matrix(self, name: str, rows: int, columns: int, bias: bool = True) -> None:
        spread = 1.4 / columns**0.5
        self.tensors[f"{name}.weight"] = Tensor.random(
            self._rng, rows, columns, self._format, spread
        )
        if bias:
            self.add(f"{name}.bias", rows, spread=0.3)

    def add_patches(self, side: int, patch: int, bias: bool = True) -> None:
        self.set(image_size=side, patch_size=patch)
        self.add("v.patch_embd.weight", _WIDTH, 3, patch, patch, spread=1 / patch)
        if bias:
            self.add("v.patch_embd.bias", _WIDTH, spread=0.3)

    def add_blocks(self, *, fused: bool = False, gated: bool = False) -> None:
        """Gated blocks have no biases."""
        inputs = {"qkv": 3 * _WIDTH} if fused else dict.fromkeys("qkv", _WIDTH)
        for block in (f"v.blk.{index}" for index in range(_LAYERS)):
            for name in ("ln1", "ln2"):
                self.add_norm(f"{block}.{name}", bias=not gated)
            for name, rows in (inputs | {"out": _WIDTH}).items():
                self.add_matrix(f"{block}.attn_{name}", rows, _WIDTH, not gated)
            for name in ("up", "gate") if gated else ("up",):
                self.add_matrix(f"{block}.ffn_{name}", _HIDDEN, _WIDTH, not gated)
            self.add_matrix(f"{block}.ffn_down", _WIDTH, _HIDDEN, not gated)


def _add_siglip(tower: TinyTower, side: int, patch: int, *, fused: bool = False) -> None:
    tower.add_patches(side, patch)
    tower.add("v.position_embd.weight", (side // patch) ** 2, _WIDTH, spread=0.5)
    tower.add_blocks(fused=fused)
    tower.add_norm("v.post_ln")


def _idefics3(text: TinyModel, tower: TinyTower) -> None:
    _add_siglip(tower, 32, 4)
    tower.set(projector__scale_factor=2, preproc_image_size=64)
    tower.add_matrix("mm.model.fc", tower.text_width, 4 * _WIDTH, bias=False)


def _gemma3(text: TinyModel, tower: TinyTower) -> None:
    slides = [layer % 2 == 0 for layer in range(text.shape.layers)]
    settings = {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": slides}
    _become(text, "gemma3", settings, ("post_attention_norm", "post_ffw_norm"))
    _add_siglip(tower, 64, 4)
    tower.add_norm("mm.soft_emb_norm", bias=False)
    tower.add("mm.input_projection.weight", _WIDTH, tower.text_width, spread=0.25)


def _qwen3vl(text: TinyModel, tower: TinyTower) -> None:
    pairs = text.shape.head_size // 2
    sections = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3, 0]
    _become(text, "qwen3vl", {"rope.dimension_sections": sections, "n_deepstack_layers": 1})
    _add_siglip(tower, 32, 8, fused=True)
    tower.add("v.patch_embd.weight.1", _WIDTH, 3, 8, 8, spread=1 / 8)
    tower.set(spatial_merge_size=2, is_deepstack_layers=[True, False])
    tower.add_norm("v.deepstack.0.norm", 4 * _WIDTH)
    for first, second in [("mm.0", "mm.2"), ("v.deepstack.0.fc1", "v.deepstack.0.fc2")]:
        tower.add_matrix(first, 4 * _WIDTH, 4 * _WIDTH)
        tower.add_matrix(second, tower.text_width, 4 * _WIDTH)


def _llava(text: TinyModel, tower: TinyTower) -> None:
    tower.metadata |= {"clip.use_gelu": False, "clip.has_llava_projector": True}
    tower.add_patches(32, 8, bias=False)
    tower.add("v.class_embd", _WIDTH, spread=1)
    tower.add("v.position_embd.weight", 17, _WIDTH, spread=0.5)
    tower.add_norm("v.pre_ln")
    tower.add_blocks()
    tower.add_matrix("mm.0", tower.text_width, _WIDTH)
    tower.add_matrix("mm.2", tower.text_width, tower.text_width)


def _pixtral(text: TinyModel, tower: TinyTower) -> None:
    tower.add_patches(128, 8, bias=False)
    tower.set(spatial_merge_size=2)
    tower.add_norm("v.pre_ln", bias=False)
    tower.add_blocks(gated=True)
    tower.add_norm("mm.input_norm", bias=False)
    tower.add("mm.patch_merger.weight", _WIDTH, 4 * _WIDTH, spread=0.12)
    tower.add_matrix("mm.1", tower.text_width, _WIDTH, bias=False)
    tower.add_matrix("mm.2", tower.text_width, tower.text_width, bias=False)
    row = text.metadata["tokenizer.ggml.tokens"].index("[IMG_BREAK]")
    embedding = text.tensors["token_embd.weight"].values()[row]
    tower.tensors["v.token_embd.img_break"] = Tensor.of(embedding)


def _become(
    text: TinyModel, architecture: str, settings: dict[str, Any], norms: tuple[str, ...] = ()
) -> None:
    """Turns a Llama into a family that has norms on its heads, and these others."""
    own = {key.replace("llama.", f"{architecture}."): value for key, value in text.metadata.items()}
    added = {f"{architecture}.{key}": value for key, value in settings.items()}
    text.metadata = own | added | {"general.architecture": architecture}
    shape, rng = text.shape, np.random.default_rng(0)
    sizes = dict.fromkeys(("attn_q_norm", "attn_k_norm"), shape.head_size)
    for layer in range(shape.layers):
        for name, size in (sizes | dict.fromkeys(norms, shape.width)).items():
            text.tensors[f"blk.{layer}.{name}.weight"] = Tensor.of(rng.normal(1, 0.25, size))


class _Family(NamedTuple):
    build: Callable[[TinyModel, TinyTower], None]
    kind: str
    placeholder: str  # What the chat template writes for a picture.
    markers: tuple[str, ...]


_PLACES = tuple(f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2))
_QWEN = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
_GEMMA = ("<start_of_image>", "<image_soft_token>", "<end_of_image>")
_IDEFICS = ("<image>", "<fake_token_around_image>", "<global-img>", *_PLACES)
FAMILIES = {
    "idefics3": _Family(_idefics3, "idefics3", "<image>", _IDEFICS),
    "gemma3": _Family(_gemma3, "gemma3", _GEMMA[0], _GEMMA),
    "qwen3vl": _Family(_qwen3vl, "qwen3vl_merger", "".join(_QWEN), _QWEN),
    "mlp": _Family(_llava, "mlp", "<image>\n", ("<image>",)),
    "pixtral": _Family(_pixtral, "pixtral", "[IMG]", ("[IMG]", "[IMG_BREAK]", "[IMG_END]")),
}


def seeing_template(placeholder: str) -> str:
    """TinyModel's, for a content that is a text or a list of parts."""
    content = (
        "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content or [] %}"
        f"{{% if part.type == 'image' %}}{{{{ {placeholder!r} }}}}"
        "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}"
    )
    return CHAT_TEMPLATE.replace("{{ m.content }}", content)


class SeeingModel:
    def __init__(
        self,
        family: str = "idefics3",
        format: str = "F32",
        shape: Shape = SEEING_SHAPE,
        *,
        seed: int = 0,
        tower_seed: int | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """`format` is that of both files' matrices. `metadata` changes the text model's."""
        build, kind, placeholder, markers = FAMILIES[family]
        self.text = text = TinyModel(format, shape, seed=seed)
        self.tower = TinyTower(shape.width, format, seed if tower_seed is None else tower_seed)
        self.tower.metadata["clip.projector_type"] = kind
        last = slice(-len(markers), None)
        text.metadata["tokenizer.ggml.tokens"][last] = markers
        text.metadata["tokenizer.ggml.token_type"][last] = [_CONTROL] * len(markers)
        del text.metadata["tokenizer.ggml.merges"][last]
        text.metadata["tokenizer.chat_template"] = seeing_template(placeholder)
        build(text, self.tower)
        changed = text.metadata | dict(metadata or {})
        text.metadata = {key: value for key, value in changed.items() if value is not None}

    def write(self, folder: Path, name: str = "model") -> tuple[Path, Path]:
        folder.mkdir(parents=True, exist_ok=True)
        model = write_plain(self.text, folder / f"{name}.gguf")
        return model, self.tower.write(folder / f"mmproj-{name}.gguf")


def write_seeing_model(
    folder: Path, family: str = "idefics3", *, name: str = "model", **options: Any
) -> tuple[Path, Path]:
    """The model's path and its mmproj's. `options` are those of SeeingModel."""
    return SeeingModel(family, **options).write(folder, name)
