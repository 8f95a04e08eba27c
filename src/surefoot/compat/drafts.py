"""What a program may put in `Llama.draft_model`."""

from surefoot.compat.token_methods import TokenMethods
from surefoot.errors import InvalidArgumentError, StateError
from surefoot.model.drafting import Draft
from surefoot.util.interrupts import reraise_interrupt


def draft_of(given: object, loaded_path: object) -> Draft | None:
    """Other than one that was named, which the core has loaded."""
    if isinstance(given, TokenMethods):  # Another `Llama`.
        try:
            return given.core_model
        except StateError:
            reraise_interrupt()
            raise StateError("draft_model is closed: set it to None") from None
    if given is None or given == loaded_path:
        return None
    if not callable(given):
        raise InvalidArgumentError(
            "draft_model must be a Llama, a LlamaDraftModel, or a path or name that is given "
            f"to Llama(), not {given!r}"
        )
    return given
