"""Says why the engine will not load, and what to do. It is imported only after a failure.

The systems' own errors are no help: Windows does not name a missing dependency, and glibc calls a
library for another processor "No such file". So the file's headers are read here.
"""

from surefoot.native.diagnosis.causes import (
    file_fault,
    missing_library,
    replacement_advice,
    static_fault,
    unloadable_library,
    wrong_library,
)
from surefoot.native.diagnosis.search import system_candidates

__all__ = [
    "file_fault",
    "missing_library",
    "replacement_advice",
    "static_fault",
    "system_candidates",
    "unloadable_library",
    "wrong_library",
]
