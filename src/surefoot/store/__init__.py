"""Models by name: the catalogue, downloads, conversions, and opening a model's files."""

from surefoot.convert.formats import WEIGHT_FORMATS
from surefoot.store.catalog.resolving import resolve, resolve_model
from surefoot.store.converting import convert_model
from surefoot.store.projectors import fetch_projector
from surefoot.store.sources import fetch_model

__all__ = [
    "WEIGHT_FORMATS",
    "convert_model",
    "fetch_model",
    "fetch_projector",
    "resolve",
    "resolve_model",
]
