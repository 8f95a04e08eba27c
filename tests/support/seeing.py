"""Chats about pictures with tiny models, and a view of the work that they cause."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support.pictures import asking, noise
from support.replies import VISIBLE
from support.tiny_vision import write_seeing_model
from surefoot import Llama
from surefoot.native.context import Context, ImageRows, Row
from surefoot.native.tower import Tower

REPLY = {"max_tokens": 4, "temperature": 0, "logit_bias": VISIBLE}

_folder = tempfile.TemporaryDirectory()


@functools.cache
def seeing_files(family: str = "idefics3", **options) -> tuple[Path, Path]:
    """A model and its projector, which no test may change."""
    return write_seeing_model(Path(tempfile.mkdtemp(dir=_folder.name)), family, **options)


def seeing(family: str = "idefics3", **options) -> Llama:
    return Llama(seeing_files(family)[0], **{"device": "cpu", "n_threads": 1} | options)


def about(seed: int = 0, question: str = "What is in this picture?") -> list[dict]:
    return [asking(noise(96, 80, seed), question)]


def chat_logits(llm: Llama, messages: list[dict], **options) -> np.ndarray:
    """Those from which each token of a reply is drawn. Tiny models' words say too little."""
    seen = []

    def record(_, scores):
        seen.append(scores.copy())
        return scores

    llm.create_chat_completion(messages, **REPLY | options, logits_processor=record)
    return np.nan_to_num(seen, neginf=0)


def record_tiles(monkeypatch: pytest.MonkeyPatch) -> list[bytes]:
    """A list that gains the pixels of each tile that a tower begins."""
    tiles, begin = [], Tower.begin

    def recording(tower, pixels):
        tiles.append(pixels.tobytes())
        begin(tower, pixels)

    monkeypatch.setattr(Tower, "begin", recording)
    return tiles


def record_calls(monkeypatch: pytest.MonkeyPatch) -> list[tuple[list[Row], list[ImageRows]]]:
    """A list that gains what each call to `decode` that succeeds was given."""
    calls, decode = [], Context.decode

    def recording(context, rows, images=()):
        outputs = decode(context, rows, images)
        calls.append((rows, list(images)))
        return outputs

    monkeypatch.setattr(Context, "decode", recording)
    return calls
