"""A progress bar on stderr."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Is told how much more has been done.
Advance = Callable[[int], None]


def unwatched(_: int) -> None:
    """An `Advance` for a caller who shows no progress."""


@contextmanager
def progress_bar(label: str, total: int, shown: bool) -> Iterator[Advance]:
    if not shown:
        yield unwatched
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(
        console=Console(stderr=True), redirect_stdout=False, redirect_stderr=False
    ) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)
