"""The bytes of tiny models and projectors, for tests that lay them out under many names."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

from support.plain_gguf import write_plain
from support.tiny_gguf import TinyModel
from support.tiny_vision import SEEING_SHAPE, SeeingModel


@functools.cache
def seeing(title=None, family="idefics3", width=SEEING_SHAPE.width):
    """`title` is the name in its header."""
    shape = replace(SEEING_SHAPE, width=width)
    return _bytes(SeeingModel(family, shape=shape).text, title)


@functools.cache
def text_only(title=None):
    """Going by headers alone, LLaVA's projector fits it."""
    return _bytes(TinyModel("F32", SEEING_SHAPE), title)


@functools.cache
def tower(title=None, family="idefics3", width=SEEING_SHAPE.width, seed=0, kind=None):
    built = SeeingModel(family, shape=replace(SEEING_SHAPE, width=width), tower_seed=seed).tower
    built.metadata |= {"clip.projector_type": kind} if kind else {}
    return _bytes(built, title)


def lay_out(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def _bytes(model, title):
    model.metadata = ({"general.name": title} if title else {}) | model.metadata
    with tempfile.TemporaryDirectory() as folder:
        return write_plain(model, Path(folder, "file.gguf")).read_bytes()
