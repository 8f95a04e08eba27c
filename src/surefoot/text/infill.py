"""Prompts that ask a code model for the text between a prefix and a suffix."""

from collections.abc import Mapping, Sequence

from surefoot.errors import UnsupportedFeatureError
from surefoot.text.encoders import too_many_tokens
from surefoot.text.tokenizer import Tokenizer

# For each marker: the names of its id in the metadata, and its text where a file names none.
_PREFIX = (
    ("fim_pre", "prefix"),
    ("<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<PRE>", "[PREFIX]"),  # noqa: RUF001
)
_SUFFIX = (
    ("fim_suf", "suffix"),
    ("<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<SUF>", "[SUFFIX]"),  # noqa: RUF001
)
_MIDDLE = (
    ("fim_mid", "middle"),
    ("<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<MID>", "[MIDDLE]"),  # noqa: RUF001
)
_REPOSITORY = (("fim_rep",), ("<|repo_name|>", "<repo_name>", "<reponame>"))
_FILE = (("fim_sep",), ("<|file_sep|>", "<file_sep>", "<|file_separator|>"))
# A model that has filled the gap may go on to the next file, or pad.
_ENDS = (
    ("fim_pad", "fim_rep", "fim_sep"),
    ("<|fim_pad|>", "<fim_pad>", "<|file_sep|>", "<file_sep>", "<|file_separator|>", "<EOT>"),
)


class Infill:
    def __init__(self, metadata: Mapping[str, str], tokenizer: Tokenizer) -> None:
        self._metadata = metadata
        self._tokenizer = tokenizer
        self._prefix = self._find(*_PREFIX)[:1]
        self._suffix = self._find(*_SUFFIX)[:1]
        self._middle = self._find(*_MIDDLE)[:1]
        if not self._prefix or not self._suffix:
            raise UnsupportedFeatureError(
                "suffix needs a model that was trained to fill in the middle, and this one has no "
                "tokens for that"
            )
        markers = self._prefix + self._suffix + self._middle
        self.end_tokens = tokenizer.end_tokens.union(markers, self._find(*_ENDS))

    def prompt(
        self,
        prefix: str | bytes | list[int],
        suffix: str,
        *,
        suffix_first: bool,
        limit: int | None = None,
    ) -> list[int]:
        bos = [self._tokenizer.bos] if self._tokenizer.adds_bos else []
        if not isinstance(prefix, list):
            prefix = self._tokenizer.tokenize(prefix, add_bos=False, special=False, limit=limit)
        before = self._prefix + (prefix[len(bos) :] if prefix[:1] == bos else prefix)
        after = self._suffix + self._tokenizer.continuation(suffix, limit=limit)
        return bos + (after + before if suffix_first else before + after) + self._middle

    def other_files(self, files: Sequence[tuple[str, str]], *, limit: int) -> list[int]:
        """What goes before a prompt to show these files, each a name and a text. A model that was
        trained on whole repositories gets them in that layout."""
        if not files:
            return []
        separator = self._find(*_FILE)[:1]
        tokens = [self._tokenizer.bos] if self._tokenizer.adds_bos else []
        parts = [(marker, "myproject\n")] if (marker := self._find(*_REPOSITORY)[:1]) else []
        for name, text in files:
            parts.append((separator, f"{name}\n{text}" if separator else f"{text}\n\n"))
        for marker, text in [*parts, (separator, "filename\n" if separator else "")]:
            tokens += marker + self._tokenizer.continuation(text, limit=limit)
            if len(tokens) > limit:
                raise too_many_tokens(len(tokens), limit)
        return tokens

    def _find(self, names: tuple[str, ...], texts: tuple[str, ...]) -> list[int]:
        ids = (self._metadata.get(f"tokenizer.ggml.{name}_token_id", "") for name in names)
        # As a float first, since `int` refuses a text of thousands of digits.
        named = [
            int(float(id)) for id in ids if id.isdecimal() and float(id) < self._tokenizer.size
        ]
        # Code Llama's markers include a space.
        pieces = [space + text.encode() for text in texts for space in (b"", b" ")]
        special = self._tokenizer.special_tokens
        return named + [special[piece] for piece in pieces if piece in special]
