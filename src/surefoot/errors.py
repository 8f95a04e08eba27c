"""Every exception and warning that Surefoot raises.

Each exception also derives from the built-in that llama-cpp-python raises in the same situation,
so existing `except` clauses keep working.
"""


class SurefootError(Exception):
    """The base of all Surefoot exceptions."""


class LibraryError(SurefootError, RuntimeError):
    """The engine's shared library is missing or cannot be loaded."""


class ModelError(SurefootError, ValueError):
    """A model cannot be loaded."""


class ModelNotFoundError(ModelError):
    """No such file, folder, hub repository or file in a repository."""


class ModelFileError(ModelError):
    """A model's file is unreadable, cut off, damaged or not a model at all."""


class UnsupportedModelError(ModelError):
    """A valid model needs an architecture, format or feature that Surefoot lacks."""


class ProjectorMismatchError(UnsupportedModelError):
    """A projector belongs to another model."""


class DownloadError(ModelError):
    """The hub is unreachable or refused the download."""


class StorageError(SurefootError, OSError):
    """A download, a converted model or a cache cannot be written."""


class InvalidArgumentError(SurefootError, ValueError):
    """An argument is out of range or of the wrong kind."""


class ContextOverflowError(InvalidArgumentError):
    """More tokens than the context window holds."""

    @classmethod
    def of(cls, amount: object, limit: int, cure: str) -> "ContextOverflowError":
        """Programs match on llama-cpp-python's sentence, and agents on OpenAI's."""
        return cls(
            f"Requested tokens ({amount}) exceed context window of {limit}. This model's maximum "
            f"context length is {limit} tokens: {cure}"
        )


class GrammarError(InvalidArgumentError):
    """A grammar or JSON schema cannot be enforced, or a finished reply does not fit its schema."""


class PictureError(InvalidArgumentError):
    """A picture cannot be opened, is damaged, or passes a limit."""


class SavedStateError(InvalidArgumentError):
    """A saved state is damaged, or belongs to another model."""


class UnsupportedFeatureError(SurefootError, NotImplementedError):
    """An argument asks for something that Surefoot does not offer."""


class ChatTemplateError(SurefootError, ValueError):
    """The chat template is broken, or rejects the messages."""


class NumericError(SurefootError, RuntimeError):
    """The model computed NaN, infinity, or a value that the KV cache cannot hold."""


class OutOfMemoryError(SurefootError, MemoryError):
    """Memory ran out."""


class CacheFullError(OutOfMemoryError):
    """The KV cache has reached its memory budget."""


class DeviceError(SurefootError, RuntimeError):
    """A required GPU is unusable, or one failed under `on_device_error="raise"`."""


class DeviceLostError(DeviceError):
    """A GPU failed in such a way that only a new process can use it again."""


class StateError(SurefootError, RuntimeError):
    """The call is not possible now: the model is closed, or the call came from its own callback."""


class InternalError(SurefootError, RuntimeError):
    """A fault in Surefoot itself."""


class SurefootWarning(UserWarning):
    """The base of all Surefoot warnings."""


class DeviceWarning(SurefootWarning):
    """The model does not run where it was asked to."""


class ModelWarning(SurefootWarning):
    """The model lacks something, or a setting is likely to harm its answers."""


class ArgumentWarning(SurefootWarning):
    """An argument that would change no answer was ignored."""


class TruncationWarning(SurefootWarning):
    """An input was cut to fit the context, as the caller allowed."""


class CacheWarning(SurefootWarning):
    """A prompt cache cannot be read or written, so the request went on without it."""
