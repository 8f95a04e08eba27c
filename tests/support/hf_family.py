"""A tiny random model of one family, and what transformers makes of it.

Checkpoints and answers are kept in build/test-models, so that only the first use imports torch.
"""

import hashlib
import importlib.metadata
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from surefoot.store import convert_model

PROMPT_LENGTH = 150
QUERY = "Why is the sky blue?"
DOCUMENTS = [
    "The sky is blue because air scatters short waves of light more than long ones.",
    "A mountain goat keeps its footing where other animals would slip and fall.",
    "She counted 12 ships.",
]

_SUPPORT = Path(__file__).parent
CACHE = _SUPPORT.parents[1] / "build" / "test-models"
_BUILDERS = ("hf_building.py", "hf_releases.py", "hf_models.py", "hf_bert.py", "texts.py")


@dataclass(frozen=True)
class Family:
    architecture: str  # GGUF's name.
    model_class: str  # transformers' name.
    config: dict[str, Any]  # Of the text model.
    wrapper: dict[str, Any] | None = None  # The rest of a multimodal model's config.
    gives: str = "logits"  # Or "states" or "scores". See `expected`.
    gains: dict[str, float] = field(default_factory=dict)  # For weights whose names end so.
    # Functions to apply to the checkpoint: of hf_releases.py, or as "module.function".
    release: tuple[str, ...] = ()
    peer_differs: str = field(default="", repr=False)  # How llama.cpp departs from transformers.
    is_quick: bool = field(default=True, repr=False)  # Or only the full suite runs it.

    def varied(self, **config: Any) -> "Family":
        return replace(self, config=self.config | config)

    def folder(self) -> Path:
        """The F32 checkpoint, with a tokenizer. It is shared: copy it to change it."""
        return self._built() / "checkpoint"

    def tokens(self) -> list[int]:
        """A prompt in which no choice of experts is close; for a reranker, `DOCUMENTS[0]`."""
        return np.load(self._built() / "tokens.npy").tolist()

    def expected(self) -> np.ndarray:
        """The logits or hidden state of each of `tokens`, or each document's score for `QUERY`."""
        return np.load(self._built() / "expected.npy")

    def gguf(self, folder: Path, weight_format: str = "f32") -> Path:
        """Converts the checkpoint with Surefoot, into `folder`."""
        output = folder / f"{self._built().name}-{weight_format}.gguf"
        return convert_model(
            self.folder(), output=output, weight_format=weight_format, progress=False, vision=False
        )

    def predictions(self) -> Path:
        """A folder of what hf_predictors.py makes for it."""

        def build(draft: Path) -> None:
            from support.hf_predictors import build

            build(self, draft)

        key = digest((_SUPPORT / "hf_predictors.py").read_bytes())
        return kept(self._built() / f"predictions-{key}", build)

    def _built(self) -> Path:
        def build(draft: Path) -> None:
            from support.hf_building import build

            build(self, draft)

        own = [f"{step.partition('.')[0]}.py" for step in self.release if "." in step]
        sources = [(_SUPPORT / name).read_bytes() for name in (*_BUILDERS, *own)]
        version = importlib.metadata.version("transformers")
        key = digest(self, PROMPT_LENGTH, QUERY, DOCUMENTS, sources, version)
        return kept(CACHE / f"{self.architecture}-{key}", build)


def kept(folder: Path, build: Callable[[Path], None]) -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            build(draft)
            draft.rename(folder)
    return folder


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


def rope(base: float, kind: str = "default", **settings: Any) -> dict[str, Any]:
    return {"rope_type": kind, "rope_theta": base, **settings}


def yarn(base: float, factor: float, trained: int, **settings: Any) -> dict[str, Any]:
    return rope(base, "yarn", factor=factor, original_max_position_embeddings=trained, **settings)


def decoder(architecture: str, model_class: str, *bases: dict[str, Any], **config: Any) -> Family:
    merged = {key: value for base in (_DECODER, *bases) for key, value in base.items()}
    return Family(architecture, model_class, merged | config)


def wrapped(family: Family, model_class: str, **wrapper: Any) -> Family:
    return replace(family, model_class=model_class, wrapper=wrapper)


_DECODER = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-3,
    "rope_parameters": rope(5000.0),
    "tie_word_embeddings": False,
}
