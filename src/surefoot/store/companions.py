"""Telling a model from the GGUF files that are published beside it.

Those are drafts and heads for speculation, projectors, adapters, importance matrices and
vocabularies. Their names hold telling words, but so do those of some models. So a name or a size
only raises a doubt, and the file's header settles it.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping

from surefoot.convert.checkpoint import is_safetensors
from surefoot.store.file_kinds import Kind
from surefoot.store.parts import first_part

# Publishers put these before the name of the model that a file serves.
_PREFIXES = r"mmproj|mtp|eagle\d*|dflash\d*|dspark\d*|draft(?:er|s)?"
_PREFIX = re.compile(rf"({_PREFIXES})[-_.]")
_WORD = re.compile(
    rf"mmproj|(?<![a-z])(?:{_PREFIXES}|nextn|medusa|speculator|assistant|projector|vision|clip"
    r"|encoder|vocoder|adapters?|q?loras?|imat(?:rix)?|vocab(?:s|ulary)?|tokenizer)(?![a-z])"
)
_BITS = re.compile(r"(?<![a-z0-9])(?:[it]?q|mxfp|nvfp|bf|fp?)(32|16|[1-8])(?![a-z0-9])")
_USUAL_BITS = 8
_ESTIMATE_MARGIN = 1.5  # Between two formats of one model.
_CHECKPOINT = "all the safetensors"


class Companions:
    def __init__(
        self,
        files: Collection[str],
        sizes: Mapping[str, int],
        kind_of: Callable[[str], Kind | None],
    ) -> None:
        """Any size may be missing. `kind_of` is asked as little as possible."""
        self._kind_of = kind_of
        self._weights: dict[str, float] = {}  # Roughly how many each model has.
        self._most_weights: dict[frozenset[tuple[str, int]], float] = {}  # By telling words.
        for name in files:
            if model := _model_of(name):
                count = 8 * sizes.get(name, 0) / _bits(name)
                self._weights[model] = self._weights.get(model, 0) + count
        self._largest = max(self._weights.values(), default=0)
        for model in self._weights.keys() - {_CHECKPOINT}:
            words = frozenset(telling_words(model).items())
            self._most_weights[words] = max(self._most_weights.get(words, 0), self._weights[model])

    def __contains__(self, name: str) -> bool:
        words, weights = telling_words(name), self._weights.get(name, 0)
        if len(self._weights) == 1:  # The engine says what it is, and may want a vocabulary.
            return "mmproj" in words and self._kind_of(name) != "model"
        rival = self._plainer_rival(name)
        has_prefix = _PREFIX.match(name.rpartition("/")[2].lower())
        if has_prefix and rival is not None and rival >= _ESTIMATE_MARGIN * weights:
            return True
        if not words and 2 * weights >= self._largest:
            return False
        kind = self._kind_of(name)
        if kind is None:
            return "mmproj" in words or (rival is not None and (not rival or rival > 2 * weights))
        # A small model that drafts for a large one differs from others only in its name.
        is_draft = any(word.startswith("draft") for word in words)
        return kind == "companion" or (is_draft and self.is_overshadowed(name))

    def is_overshadowed(self, name: str) -> bool:
        """Whether a file with fewer telling words has over twice the weights."""
        return (self._plainer_rival(name) or 0) > 2 * self._weights.get(name, 0)

    def _plainer_rival(self, name: str) -> float | None:
        """The most weights in a file with only some of this one's words, or 0 if not known."""
        words = telling_words(name)
        rivals = self._most_weights.items()
        return max((most for other, most in rivals if Counter(dict(other)) < words), default=None)


def telling_words(name: str) -> Counter[str]:
    return Counter(_WORD.findall(name.lower()))


def bare_name(name: str) -> list[str]:
    """What is left without the telling words."""
    return re.findall(r"[^\W_]+", _WORD.sub(" ", name.lower()))


def _model_of(name: str) -> str | None:
    if is_safetensors(name):
        return _CHECKPOINT
    return first_part(name) if name.lower().endswith(".gguf") else None


def _bits(name: str) -> float:
    """Roughly, for each weight. Blocks need half a bit for their scales."""
    if is_safetensors(name):
        return 16
    found = _BITS.findall(name.lower())
    return int(found[-1]) + 0.5 if found else _USUAL_BITS
