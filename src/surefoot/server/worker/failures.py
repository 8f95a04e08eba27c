"""Exceptions in a form that can cross to the server."""

from surefoot.errors import InternalError, OutOfMemoryError, SurefootError
from surefoot.server.log import logger


def portable(error: BaseException) -> SurefootError:
    if isinstance(error, SurefootError):
        return type(error)(str(error))
    if isinstance(error, MemoryError):
        return OutOfMemoryError("Memory ran out")
    logger.error("An unexpected failure", exc_info=error)
    return InternalError(f"{type(error).__name__}: {error}")
