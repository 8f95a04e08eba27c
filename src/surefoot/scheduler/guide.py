"""What a reply's job needs from something that understands the reply's text."""

from collections.abc import Callable, Collection
from typing import Protocol

from surefoot.grammar.matching import Constraints, Matcher
from surefoot.text.reply import Follower


class Guide(Follower, Protocol):
    """Its state depends only on the tokens, so it is rebuilt by being given them again."""

    matcher: Matcher | None  # Holds the next token, for as long as there is one.
    is_over: bool  # Nothing more is wanted of the reply.

    @property
    def is_thinking(self) -> bool: ...

    def accept(self, token: int) -> None:
        """Before its text is pushed."""


# Given the tokens that end the reply.
GuideMaker = Callable[[Constraints, Collection[int]], Guide]
