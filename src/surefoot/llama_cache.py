"""Values for `Llama.set_cache`."""

from surefoot.state.caches import BaseLlamaCache, LlamaRAMCache
from surefoot.state.disk_cache import LlamaDiskCache

__all__ = ["BaseLlamaCache", "LlamaCache", "LlamaDiskCache", "LlamaRAMCache"]

LlamaCache = LlamaRAMCache

# Pickles name a class by its module, and internal modules may move.
BaseLlamaCache.__module__ = LlamaRAMCache.__module__ = LlamaDiskCache.__module__ = __name__
