"""The ways in which models write tool calls, one to a file."""

import re

from surefoot.chat.parsing.syntaxes.base import Syntax
from surefoot.chat.parsing.syntaxes.gemma import Gemma
from surefoot.chat.parsing.syntaxes.harmony import Harmony
from surefoot.chat.parsing.syntaxes.hermes import Hermes
from surefoot.chat.parsing.syntaxes.llama3 import Llama3
from surefoot.chat.parsing.syntaxes.mistral import MistralArgs, MistralList
from surefoot.chat.parsing.syntaxes.qwen_xml import QwenXml

_NATIVE = (Hermes(), QwenXml(), Llama3(), MistralList(), MistralArgs(), Gemma(), Harmony())


def find_syntax(rendered_call: str, name: str) -> Syntax | None:
    """From what a template makes of a call to the tool `name`."""
    found = (s for s in _NATIVE if re.search(s.signature.replace("NAME", name), rendered_call))
    return next(found, None)
