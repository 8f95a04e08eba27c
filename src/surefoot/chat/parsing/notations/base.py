"""What every notation of arguments can do."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from surefoot.chat.parsing.phrases import Phrase
from surefoot.chat.parsing.reader import Reader, Reading
from surefoot.chat.parsing.reply import Reply
from surefoot.chat.tools.choice import Tool

if TYPE_CHECKING:
    from surefoot.chat.parsing.lark import Lark


class ArgumentNotation(ABC):
    @property
    @abstractmethod
    def starts(self) -> Phrase:
        """Arguments begin with one of these."""

    @property
    def markup(self) -> Phrase:
        """All that reading needs to see, should it hold control tokens."""
        return ()

    @abstractmethod
    def read(self, reader: Reader, reply: Reply, tool: Tool) -> Reading[None]:
        """Gives the reply a JSON object."""

    @abstractmethod
    def rules(self, lark: "Lark", tools: tuple[Tool, ...]) -> list[str]:
        """One for each tool."""
