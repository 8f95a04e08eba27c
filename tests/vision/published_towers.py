"""Layouts with the sizes of published towers, which need none of their weights."""

from dataclasses import replace
from types import SimpleNamespace

from support.plain_gguf import write_plain
from support.tiny_gguf import SMALL, TinyModel
from surefoot.native.model_file import ModelFile
from surefoot.text.tokenizer import Tokenizer
from surefoot.vision.families import FAMILIES
from surefoot.vision.families.base import Band
from surefoot.vision.layouts import Layout
from surefoot.vision.pictures import inline_picture

CLIP_MEAN = (0.48145466, 0.4578275, 0.40821073)
# The kind, cell, side and longest edge.
TOWERS = {
    "qwen3": ("qwen3vl_merger", 32, 0, 0),
    "qwen2.5": ("qwen2.5vl_merger", 28, 0, 0),
    "gemma4": ("gemma4v", 48, 0, 0),
    "gemma3": ("gemma3", 56, 896, 0),
    "smolvlm": ("idefics3", 64, 512, 2048),
    "smolvlm-2b": ("idefics3", 42, 378, 1512),
    "mistral3": ("pixtral", 28, 0, 1540),
    "llava": ("mlp", 14, 336, 0),
}
MARKERS = sorted(
    {marker for family in FAMILIES.values() for marker in (*family.markers, family.row_token)}
)
_ANY_VOCABULARY = SimpleNamespace(special_tokens={m.encode(): at for at, m in enumerate(MARKERS)})


def tokenizer_with_markers(folder):
    """TinyModel's, with those of every family."""
    model = TinyModel("F32", replace(SMALL, vocab_size=330))
    model.metadata["tokenizer.ggml.tokens"][-len(MARKERS) :] = MARKERS
    model.metadata["tokenizer.ggml.token_type"][-len(MARKERS) :] = [3] * len(MARKERS)  # Control.
    del model.metadata["tokenizer.ggml.merges"][-len(MARKERS) :]
    return Tokenizer(ModelFile(write_plain(model, folder / "model.gguf")))


def layout_of(name, tokenizer=_ANY_VOCABULARY, metadata=None, **options):
    kind, cell, side, longest_edge = TOWERS[name]
    metadata = metadata or {}
    file = SimpleNamespace(metadata=metadata, integers=lambda key: metadata.get(key, []))
    sizes = {"cell": cell, "side": side, "longest_edge": longest_edge}
    tower = SimpleNamespace(kind=kind, mean=CLIP_MEAN, file=file, **sizes)
    usual = {"min_tokens": None, "max_tokens": None, "longest_span": 0, "context_length": 32768}
    return Layout(tower, name.encode(), tokenizer, **usual | options)


def tiles_of(layout, source):
    [pieces] = layout.pieces([inline_picture(source)])
    return list(dict.fromkeys(piece.tile for piece in pieces if isinstance(piece, Band)))


def shown(plan):
    """Its prompt, with the family's token in each of a picture's rows."""
    tokens = list(plan.prompt)
    for span in plan.spans:
        assert tokens[span.start : span.end] == span.ids
        tokens[span.start : span.end] = [span.placeholder] * len(span.ids)
    assert min(tokens) >= 0
    return tokens
