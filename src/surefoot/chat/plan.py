"""All that generating a chat reply needs to know about the conversation."""

from dataclasses import dataclass

from surefoot.chat.parsing.parser import ReplyParser
from surefoot.grammar.grammar import Grammar
from surefoot.scheduler.request import StoppingCriteria


@dataclass(frozen=True)
class ChatPlan:
    prompt: list[int]
    stop: tuple[str, ...]
    is_structured: bool  # The reply is calls or JSON, which no caller's stop string should cut.
    stopping_criteria: StoppingCriteria | None
    grammar: Grammar | None
    end_tokens: frozenset[int]  # These replace the tokenizer's own.
    shown_tokens: frozenset[int]  # The control tokens whose text the parser must be given.
    parser: ReplyParser  # For one reply.
