"""Exceptions in a form that can cross to the server."""

import logging

from surefoot.errors import InternalError, OutOfMemoryError, SurefootError

_logger = logging.getLogger("surefoot.server")


def portable(error: BaseException) -> SurefootError:
    if isinstance(error, SurefootError):
        return type(error)(str(error))
    if isinstance(error, MemoryError):
        return OutOfMemoryError("Memory ran out")
    _logger.error("An unexpected failure", exc_info=error)
    return InternalError(f"{type(error).__name__}: {error}")
