"""A context on the CPU for measuring a model, without a scheduler."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from surefoot.native.abi import Weights
from surefoot.native.context import Context, ContextSettings, Device
from surefoot.native.model_file import ModelFile


@contextmanager
def running(
    file: ModelFile, sequences: Sequence[list[int]], weights: Weights = Weights.AUTO
) -> Iterator[Context]:
    """It takes the longest of `sequences`. Steps must be `shielded`."""
    longest = max(map(len, sequences))
    context = Context(file, ContextSettings(longest, weights=weights, device=Device.CPU))
    try:
        yield context
    except BaseException:
        context.cancel()  # After Ctrl-C a step may still be running, so it cannot be closed.
        raise
    context.close()
