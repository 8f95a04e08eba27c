"""The one catalogue of models, for `Llama`, every command and the server.

Every function here blocks, and is safe beside other threads and processes. All but `resolve`,
`create_from` and `remove_conversions` only compare a name and never open it, so they suit a name
that a client sent.
"""

from surefoot.store.catalog.blobs import BlobWriter, has_blob
from surefoot.store.catalog.creating import copy, create, create_from, keep
from surefoot.store.catalog.finding import entries, find, leftovers, require
from surefoot.store.catalog.modelfiles import Recipe, parse_modelfile, print_modelfile
from surefoot.store.catalog.pulling import Progress, pull
from surefoot.store.catalog.removing import Removal, remove, remove_conversions
from surefoot.store.catalog.resolving import resolve
from surefoot.store.entry import Entry, Modelfile
from surefoot.store.names import normal_name

__all__ = [
    "BlobWriter", "Entry", "Modelfile", "Progress", "Recipe", "Removal", "copy", "create",
    "create_from", "entries", "find", "has_blob", "keep", "leftovers", "normal_name",
    "parse_modelfile", "print_modelfile", "pull", "remove", "remove_conversions", "require",
    "resolve",
]  # fmt: skip
