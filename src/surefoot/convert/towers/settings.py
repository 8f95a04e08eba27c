"""What a checkpoint's small files say about its tower, and about the pixels that it takes."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from surefoot.convert.architectures import text_config
from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document, read_json
from surefoot.convert.layout import ModelLayout
from surefoot.convert.vocabulary import vocabulary_metadata
from surefoot.errors import ModelFileError

_PROCESSOR = "preprocessor_config.json"
_NEWER_PROCESSOR = "processor_config.json"  # transformers 5 nests the other in it.


class Colours(NamedTuple):
    """A tower takes (value / 255 - mean) / deviation of red, green and blue."""

    mean: list[float]
    deviation: list[float]


UNCHANGED = Colours([0.0] * 3, [1.0] * 3)
CENTRED = Colours([0.5] * 3, [0.5] * 3)
OF_CLIP = Colours([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711])


@dataclass
class Settings:
    checkpoint: Checkpoint
    config: Document
    text: ModelLayout

    @property
    def vision(self) -> Document:
        return self.config.section("vision_config")

    @property
    def text_width(self) -> int:
        width = self.text.metadata["embedding_length"]
        assert isinstance(width, int)
        return width

    @cached_property
    def processor(self) -> Document:
        nested = read_json(self.checkpoint, _NEWER_PROCESSOR).section("image_processor")
        if nested.fields:
            return nested
        if _PROCESSOR not in self.checkpoint.files:
            raise ModelFileError(
                f"{self.checkpoint.origin} lacks {_PROCESSOR}, which says how its tower takes "
                "pictures; add that of the model that it was made from"
            )
        return read_json(self.checkpoint, _PROCESSOR)

    def colours(self, usual: Colours) -> Colours:
        """`usual` is what the family's processor assumes."""
        processor = self.processor
        processor.require("do_rescale", True)
        if not math.isclose(processor.number("rescale_factor", 1 / 255), 1 / 255, rel_tol=1e-4):
            processor.require("rescale_factor", 1 / 255)
        if processor.optional("do_normalize", bool) is False:
            return UNCHANGED
        means = _by_colour(processor, "image_mean", usual.mean)
        deviations = _by_colour(processor, "image_std", usual.deviation)
        return Colours(
            [mean.optional_number("image_mean") or 0.0 for mean in means],
            [deviation.number("image_std") for deviation in deviations],
        )

    def token_id(self, token: str) -> int:
        metadata = vocabulary_metadata(
            self.checkpoint, text_config(self.config), self.text.vocab_size
        )
        tokens = metadata["tokenizer.ggml.tokens"]
        assert isinstance(tokens, list)
        for index, text in enumerate(tokens):
            if text == token:
                return index
        raise ModelFileError(
            f"The tokenizer of {self.checkpoint.origin} lacks {token}, which its pictures need; "
            "take the tokenizer and config.json from the same model"
        )


def _by_colour(processor: Document, key: str, usual: list[float]) -> list[Document]:
    """One number stands for all three."""
    value = processor.fields.get(key)
    if isinstance(value, int | float):
        return [processor] * 3
    return processor.items(key, 3, usual)
