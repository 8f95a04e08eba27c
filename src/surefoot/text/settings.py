"""A file's `tokenizer.ggml.*` metadata, and what its silence means."""

from dataclasses import replace

from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.native.model_file import ModelFile
from surefoot.native.vocabulary import Vocabulary
from surefoot.text.known_vocabularies import LLAMA3, KnownVocabulary, recognise
from surefoot.text.pretokenizers import PRE_TOKENIZERS, PreTokenizer

NO_TOKEN = -1

# The values of `tokenizer.ggml.model`.
BYTE_BPE, SENTENCEPIECE, GEMMA4, UNIGRAM, WORDPIECE = "gpt2", "llama", "gemma4", "t5", "bert"

_PREPEND_SCHEME = "metaspace.prepend_scheme"


class Settings:
    def __init__(self, file: ModelFile, vocabulary: Vocabulary) -> None:
        self._file = file
        self._token_count = vocabulary.size
        self.kind = file.metadata["tokenizer.ggml.model"]
        self.architecture = str(file.metadata.get("general.architecture"))
        self.is_phi3 = self.kind == SENTENCEPIECE and self.architecture.startswith("phi")

        known = recognise(vocabulary) if self.kind == BYTE_BPE else None
        # Converters write "default" for one that they do not know, but a caller means it.
        is_named = self._text("pre") not in ("", "default") or self._overrides("pre")
        self.pre_tokenizer = self._pre_tokenizer(known, is_named=is_named)
        self.nfc = self.flag("normalizer.nfc", self._is_usually_nfc(known))

        self.bos_piece = known.bos if known else None  # For a file that names no BOS.
        # Ollama's converter, which alone gives such a vocabulary scores and this flag, writes false
        # wherever tokenizer_config.json is silent, as Llama 3's is.
        is_unfounded = (
            known is LLAMA3 and self.has("scores") and not self._overrides("add_bos_token")
        )
        usual = self.pre_tokenizer.adds_bos
        # Gemma 4 was trained with a BOS, although early files say to add none.
        self.adds_bos = (
            self.flag("add_bos_token", usual) or (usual and is_unfounded) or self.kind == GEMMA4
        )

        self.starts_with_space = self._starts_with_space()  # Tokenizing puts it there.
        self.spaces_only_the_start = self._text(_PREPEND_SCHEME) == "first"  # Not each stretch.

    def has(self, name: str) -> bool:
        return f"tokenizer.ggml.{name}" in self._file.metadata

    def flag(self, name: str, default: bool) -> bool:
        return bool(self._file.metadata.get(f"tokenizer.ggml.{name}", default))

    def token(self, role: str, default: int = NO_TOKEN) -> int:
        token = self._file.metadata.get(key := f"tokenizer.ggml.{role}_token_id", default)
        if not isinstance(token, int):
            raise ModelFileError(f"the metadata value '{key}' should be a whole number")
        # Some converters write an id that is out of range to mean that there is none.
        return token if 0 <= token < self._token_count else NO_TOKEN

    def tokens(self, role: str, ending: str = "token_ids") -> set[int]:
        listed = self._file.integers(f"tokenizer.ggml.{role}_{ending}")
        return {token for token in listed if 0 <= token < self._token_count}

    def _overrides(self, name: str) -> bool:
        return f"tokenizer.ggml.{name}" in self._file.overrides

    def _text(self, name: str) -> str:
        return str(self._file.metadata.get(f"tokenizer.ggml.{name}", ""))

    def _pre_tokenizer(self, known: KnownVocabulary | None, *, is_named: bool) -> PreTokenizer:
        if self.kind != BYTE_BPE:
            return PreTokenizer((), adds_bos=self.kind != UNIGRAM)
        names = ", ".join(sorted(PRE_TOKENIZERS))
        if is_named:
            if (name := self._text("pre")) in PRE_TOKENIZERS:
                return PRE_TOKENIZERS[name]
            raise UnsupportedModelError(
                f"the pre-tokenizer {name!r} is not supported; these are: {names}"
            )
        if known is None:
            raise UnsupportedModelError(
                "the file does not say how to cut text into words, and its vocabulary is not a "
                "known one. Convert the model again, or pass "
                'Llama(kv_overrides={"tokenizer.ggml.pre": "default"}) or '
                "--override-kv tokenizer.ggml.pre=str:default to cut it as llama.cpp would, which "
                "may not be as in training. If you know the model's pre-tokenizer, name that "
                f"instead: {names}"
            )
        # SmolLM3 has Llama 3's vocabulary, but was trained without its BOS.
        adds_bos = known.bos is not None and self.architecture != "smollm3"
        return replace(PRE_TOKENIZERS[known.pre_tokenizer], adds_bos=adds_bos)

    def _is_usually_nfc(self, known: KnownVocabulary | None) -> bool:
        return known.nfc if known else self.architecture == self._text("pre") == "modern-bert"

    def _starts_with_space(self) -> bool:
        if self.kind not in (SENTENCEPIECE, UNIGRAM):
            return self.kind == WORDPIECE
        if self.kind == SENTENCEPIECE and self._text(_PREPEND_SCHEME) == "never":
            return False
        # Gemma was trained without one, which its early files do not say.
        return self.flag("add_space_prefix", not self.architecture.startswith("gemma"))
