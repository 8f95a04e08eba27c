"""What a file does with its hidden states: how it pools them, projects them or scores them."""

import itertools
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.native.context import Context
from surefoot.native.handles import Floats
from surefoot.native.model_file import ModelFile
from surefoot.scheduler.dense import Doubles, Head, Step, StepReader


class Pooling(IntEnum):
    """GGUF's values."""

    NONE = 0
    MEAN = 1
    CLS = 2
    LAST = 3
    RANK = 4


@dataclass(frozen=True)
class Classifier:
    """A reranker's head, which gives a score for each label."""

    pooling: Pooling
    head: Head
    label_count: int
    has_pooler: bool
    is_language_model: bool  # Such a one answers "yes" or "no" after its last token.
    has_token_types: bool  # RoBERTa's kind has only one, for both texts of a pair.

    def relevance(self, scores: Floats) -> float:
        """Of an encoder's two labels, the second is "relevant"."""
        is_pair = self.label_count == 2 and not self.is_language_model
        return float(scores[1] - scores[0] if is_pair else scores[0])


def projection_names(file: ModelFile) -> list[str]:
    """The products between a hidden state and an embedding, in their order."""
    tensors = {tensor.name for tensor in file.tensors()}
    # sentence-transformers' Dense modules, which Ollama counts from 0, and llama.cpp from 2.
    spelling, first = ("dense.{}", 0) if "dense.0.weight" in tensors else ("dense_{}", 2)
    numbered = map(spelling.format, itertools.count(first))
    names = list(itertools.takewhile(lambda name: f"{name}.weight" in tensors, numbered))
    is_projected = file.metadata.get("general.architecture") == "gemma-embedding2"
    return ["output", *names] if is_projected and "output.weight" in tensors else names


def read_projection(file: ModelFile, context: Context) -> Head:
    """From a hidden state, pooled or not, to an embedding. Most models have no step in it."""
    names = projection_names(file)
    known = {f"{name}.{part}" for name in names for part in ("weight", "bias")}
    for tensor in file.tensors():  # The engine leaves them all to this.
        if tensor.name.startswith(("dense_", "dense.")) and tensor.name not in known:
            raise ModelFileError(
                f"tensor '{tensor.name}' is no part of a whole chain of Dense layers: convert the "
                "model again"
            )
    reader, width = StepReader(file), context.width
    steps: list[Step] = []
    for name in names:
        linear = reader.linear(name, width)
        steps += [linear, *reader.activation(f"{name}_activation")]
        width = len(linear.bias)
    return Head("projection", steps)


def read_classifier(file: ModelFile, context: Context) -> Classifier | None:
    reader, width = StepReader(file), context.width
    is_modern = file.metadata.get("general.architecture") == "modern-bert"
    steps: list[Step] = []
    if reader.size("cls.output"):
        if reader.size("cls"):
            steps.append(reader.linear("cls", width, width))
            steps += reader.activation("classifier.activation", "gelu" if is_modern else "tanh")
            if is_modern or reader.size("cls.norm"):
                steps.append(reader.norm("cls.norm", width))
        output = reader.linear("cls.output", width)
    elif reader.size("cls") not in (0, width * width):  # A classifier under the pooler's name.
        output = reader.linear("cls", width)
    else:
        return None
    labels, has_pooler = len(output.bias), bool(steps)
    steps += [output, _softmax] if context.has_logits and labels > 1 else [output]
    usual = Pooling.MEAN if is_modern else Pooling.CLS
    return Classifier(
        Pooling.LAST if context.has_logits else _classifier_pooling(file, usual),
        Head("classifier", steps),
        labels,
        has_pooler=has_pooler,
        is_language_model=context.has_logits,
        has_token_types=reader.size("token_types") > width,
    )


def _classifier_pooling(file: ModelFile, usual: Pooling) -> Pooling:
    stated = file.setting(key := "classifier.pooling_type") or usual
    for pooling in (Pooling.MEAN, Pooling.CLS):
        if stated == pooling:
            return pooling
    raise UnsupportedModelError(f"the metadata's '{key}' is {stated}; only 1 and 2 are supported")


def _softmax(scores: Doubles) -> Doubles:
    weights = np.exp(scores - scores.max())
    return np.asarray(weights / weights.sum())
