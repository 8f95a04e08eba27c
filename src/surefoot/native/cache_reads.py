"""How much of its cache a model reads for a token."""

from ctypes import c_int64

from surefoot.native.context import ContextSettings
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile


def cache_bytes_per_token(
    file: ModelFile, settings: ContextSettings, prompt_tokens: int, generated_tokens: int
) -> int:
    """For the token in the middle of a reply. See `sf_model_cache_reads`."""
    length = prompt_tokens + (generated_tokens + 1) // 2
    engine().sf_model_cache_reads(file.handle.pointer, settings.params(), length, size := c_int64())
    return size.value
