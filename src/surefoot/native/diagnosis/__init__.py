"""Says why the engine will not load, and what to do. It is imported only after a failure.

The systems' own errors are no help: Windows does not name a missing dependency, and glibc calls a
library for another processor "No such file". So the file's headers are read here.
"""
