"""An attribute that is computed when it is first read."""

import functools
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or sys.version_info >= (3, 12):
    lazy_property = functools.cached_property
else:

    class lazy_property:
        """Before Python 3.12, `cached_property` takes a lock, which a fork can leave held."""

        def __init__(self, compute):
            self._compute = compute

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
