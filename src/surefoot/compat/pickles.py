"""Keeps pickles loadable, which name each class by the module that held it."""

import json
import sys
from types import ModuleType
from typing import Any

from surefoot.chat.templates import formatters, named_formats
from surefoot.compat import chat_handlers, replies
from surefoot.scheduler import request


class _CompiledGrammar:
    """What a `LlamaGrammar` of 0.1.0 held: GBNF, or a schema with that release's options added."""

    notation: str
    text: str

    def source(self) -> dict[str, Any]:
        from surefoot.grammar.schemas.document import OPTIONS

        if self.notation != "json":
            return {"gbnf": self.text}
        schema = json.loads(self.text)
        own = {name: value for name, value in schema.pop(OPTIONS).items() if name[:5] != "json_"}
        return {"schema": json.dumps(schema | {OPTIONS: own})}


def register_modules() -> None:
    grammar = ModuleType("surefoot.generation.grammar")
    vars(grammar)["Grammar"] = _CompiledGrammar
    sys.modules |= {  # As 0.1.0 named them.
        "surefoot.chat.formatters": formatters,
        "surefoot.chat.named_formats": named_formats,
        "surefoot.chat_handlers": chat_handlers,
        "surefoot.chatting": replies,
        "surefoot.generation.grammar": grammar,
        "surefoot.generation.request": request,
    }
