"""Ctrl-C at a chosen moment."""

import inspect
import itertools
import sys
from contextlib import contextmanager

WATCHED = ("surefoot.generation", "surefoot.native", "surefoot.text.reply", "threading")


@contextmanager
def interrupt_at(chance, watched=WATCHED):
    """Python raises KeyboardInterrupt as a function starts or as a C function returns. This
    raises it at the given one of those chances, and yields a list that says whether it did."""
    chances, raised = itertools.count(), []

    def profile(frame, event, _):
        # Python drops an exception that is raised in a generator while it is being collected.
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        is_watched = frame.f_globals["__name__"].startswith(watched) and not is_generator
        if is_watched and event in ("call", "c_return") and next(chances) == chance:
            raised.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        yield raised
    except KeyboardInterrupt:
        assert raised
    else:
        assert not raised, "The interrupt was swallowed"
    finally:
        sys.setprofile(None)
