"""Measures work in lines of Python run, which unlike seconds are the same on a busy machine."""

import itertools
import sys
import threading


def lines_run(action):
    """In the package, on this thread and on any that the action starts."""
    counter = itertools.count()

    def trace(frame, *_):
        if frame.f_globals.get("__name__", "").startswith("surefoot"):
            next(counter)
            return trace
        return None

    usual = sys.gettrace()
    threading.settrace(trace)
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(usual)
        threading.settrace(usual)
    return next(counter)


def assert_linear(action, size, factor=10):
    """`action` takes a size. What is quadratic would come to `factor` squared."""
    action(size)  # Imports and caches.
    small, large = (lines_run(lambda n=n: action(n)) for n in (size, size * factor))
    assert large < 1.5 * factor * small, f"{small} lines, and then {large}"
