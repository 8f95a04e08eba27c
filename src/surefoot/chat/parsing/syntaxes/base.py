"""What every syntax can do: read a reply, and write the grammar for one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from surefoot.chat.parsing.phrases import Phrase
from surefoot.chat.parsing.reader import Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.parsing.thinking import Thinking
from surefoot.chat.tools.choice import ToolChoice
from surefoot.grammar.grammar import Grammar

if TYPE_CHECKING:
    from surefoot.chat.parsing.lark import Lark


@dataclass(frozen=True)
class Expected:
    """What a reply may hold."""

    tools: ToolChoice = field(default_factory=ToolChoice)
    answer: Grammar | None = None  # For its content.
    thinking: Thinking | None = None
    is_thinking: bool = False  # The prompt has opened a thought.
    is_answering: bool = False  # The prompt ends within the content.

    @property
    def is_held(self) -> bool:
        """Whether one grammar holds the whole reply."""
        return self.tools.required or self.answer is not None


class Syntax(ABC):
    thinking: Thinking | None

    @property
    @abstractmethod
    def ends(self) -> Phrase:
        """These end a reply, whatever the file says."""

    @abstractmethod
    def markup(self, expected: Expected) -> Phrase:
        """All that reading needs to see, should it hold control tokens. None of it ends a reply."""

    def closers(self) -> Phrase:
        """As `markup`, but the file may say that they end a reply."""
        return ()

    @abstractmethod
    def read_reply(self, reader: Reader, reply: Reply, expected: Expected) -> Reading[None]: ...

    @abstractmethod
    def calls_rule(self, lark: "Lark", expected: Expected) -> str:
        """From where the reply's `attempt` at them begins."""

    @abstractmethod
    def reply_rule(self, lark: "Lark", expected: Expected) -> str | None:
        """For a reply that `is_held`. None if it can only be the answer."""
