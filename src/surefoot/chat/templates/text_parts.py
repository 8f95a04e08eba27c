"""Serves templates that read a message only as a list of parts, as LLaVA's does."""

import re
from collections.abc import Callable, Sequence

from surefoot.chat.messages import Message
from surefoot.errors import ChatTemplateError
from surefoot.util.interrupts import suppress

_READS_PARTS = re.compile(r"""\.text\b|['"]text['"]""")
_SAID = "probetext"


def roles_with_parts(source: str, render: Callable[[list[Message]], str]) -> frozenset[str]:
    """Those whose text the template shows only if it is in a part."""

    def shows(role: str, roles: frozenset[str]) -> bool:
        said, asking = {"role": role, "content": _SAID}, {"role": "user", "content": "?"}
        turns = {"user": [said], "system": [said, asking]}.get(role, [asking, said])
        with suppress(ChatTemplateError):
            return _SAID in render([*with_text_parts(turns, roles)])
        return False

    def needs_parts(role: str, known: frozenset[str]) -> bool:
        return not shows(role, known) and shows(role, known | {role})

    if not (_READS_PARTS.search(source) and needs_parts("user", frozenset())):
        return frozenset()
    user = frozenset({"user"})
    return user | {role for role in ("system", "assistant", "tool") if needs_parts(role, user)}


def with_text_parts(messages: Sequence[Message], roles: frozenset[str]) -> Sequence[Message]:
    if not roles:
        return messages
    return [
        {**each, "content": [{"type": "text", "text": each["content"]}]}
        if each.get("role") in roles and isinstance(each.get("content"), str)
        else each
        for each in messages
    ]
