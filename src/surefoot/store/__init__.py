"""Resolving a model's name to a GGUF file: a local path, a hub download or a conversion."""

from surefoot.convert.formats import WEIGHT_FORMATS
from surefoot.store.resolve import convert_model, fetch_model, resolve_model

__all__ = ["WEIGHT_FORMATS", "convert_model", "fetch_model", "resolve_model"]
