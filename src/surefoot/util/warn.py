"""Issues warnings so that they point at the user's line, however deep they start."""

import inspect
import warnings

from surefoot.errors import SurefootWarning


def warn(message: str, category: type[SurefootWarning]) -> None:
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("surefoot."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
