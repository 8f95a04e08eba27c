"""Why a request is not answered, in terms that each protocol can put in its own shape."""

from surefoot import errors
from surefoot.server.log import logger

_LONGEST_MESSAGE = 2000  # Some quote the argument that they refuse.

# The first that matches counts.
_STATUSES: list[tuple[type[Exception], int, str | None]] = [
    (errors.ContextOverflowError, 400, "context_length_exceeded"),
    (errors.InvalidArgumentError, 400, None),
    (errors.ChatTemplateError, 400, None),
    (errors.UnsupportedFeatureError, 400, "unsupported"),
    (errors.UnsupportedModelError, 400, "model_not_supported"),
    (errors.ModelNotFoundError, 404, "model_not_found"),
    (errors.DownloadError, 502, None),
    (errors.DeviceError, 503, None),
    (errors.OutOfMemoryError, 503, None),
    (errors.SurefootError, 500, None),
]


class RefusalError(errors.SurefootError):
    def __init__(
        self, status: int, message: str, *, code: str | None = None, param: str | None = None
    ) -> None:
        if len(message) > _LONGEST_MESSAGE:
            message = message[:_LONGEST_MESSAGE] + "..."
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    @classmethod
    def of(cls, error: Exception) -> "RefusalError":
        if isinstance(error, RefusalError):
            return error
        for kind, status, code in _STATUSES:
            if isinstance(error, kind):
                return cls(status, str(error), code=code)
        logger.error("An unexpected failure", exc_info=error)
        return cls(500, f"The server failed with {type(error).__name__}: see its log")
