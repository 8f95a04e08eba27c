"""A file's `tokenizer.ggml.*` metadata."""

from surefoot.errors import ModelFileError, ModelWarning, UnsupportedModelError
from surefoot.native.model_file import ModelFile
from surefoot.text.pretokenizers import PRE_TOKENIZERS, PreTokenizer
from surefoot.warn import warn

NO_TOKEN = -1

# The values of `tokenizer.ggml.model`.
BYTE_BPE, SENTENCEPIECE, GEMMA4, UNIGRAM, WORDPIECE = "gpt2", "llama", "gemma4", "t5", "bert"


class Settings:
    def __init__(self, file: ModelFile, token_count: int) -> None:
        self._file = file
        self._token_count = token_count
        self.kind = file.metadata["tokenizer.ggml.model"]
        self.architecture = str(file.metadata.get("general.architecture"))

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

    def pre_tokenizer(self) -> PreTokenizer:
        if self.kind != BYTE_BPE:
            return PreTokenizer((), adds_bos=self.kind != UNIGRAM)
        name = self._file.metadata.get("tokenizer.ggml.pre")
        if not name:
            warn(
                "The file does not name its pre-tokenizer (tokenizer.ggml.pre), so text may be "
                "split differently than in training: convert the model again",
                ModelWarning,
            )
            name = "default"
        if name not in PRE_TOKENIZERS:
            raise UnsupportedModelError(
                f"the pre-tokenizer {name!r} is not supported; these are: "
                + ", ".join(sorted(PRE_TOKENIZERS))
            )
        return PRE_TOKENIZERS[str(name)]
