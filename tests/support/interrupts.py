"""Ctrl-C, or another signal, at a chosen moment."""

import inspect
import itertools
import sys
from contextlib import contextmanager

WATCHED = (
    "surefoot.scheduler",
    "surefoot.grammar",
    "surefoot.native",
    "surefoot.text.reply",
    "threading",
)


@contextmanager
def at_chance(chance, action, watched=WATCHED):
    """Python handles signals as a function starts or as a C function returns. This does the action
    at the given one of those chances, and yields a list that says where it did."""
    chances, places = itertools.count(), []

    def profile(frame, event, _):
        # Python drops an exception that is raised in a generator while it is being collected.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        is_watched = frame.f_globals.get("__name__", "").startswith(watched) and not is_generator
        if is_watched and event in ("call", "c_return") and next(chances) == chance:
            places.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
            action()

    sys.setprofile(profile)
    try:
        yield places
    finally:
        sys.setprofile(None)


@contextmanager
def interrupt_at(chance, watched=WATCHED):
    """Raises KeyboardInterrupt there, and checks that it arrives."""

    def press_ctrl_c():
        raise KeyboardInterrupt

    try:
        with at_chance(chance, press_ctrl_c, watched) as raised:
            yield raised
    except KeyboardInterrupt:
        assert raised
    else:
        assert not raised, "The interrupt was swallowed"
