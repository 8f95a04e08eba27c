"""Changes to a conversation that its template would refuse, or not show whole.

Each leaves earlier turns as they were when more are added, so that their tokens stay cached.
"""

import itertools
from collections.abc import Callable

from surefoot.chat.messages import Message, paragraphs
from surefoot.chat.tools.teaching import result_as_text, with_calls_as_text

Repair = Callable[[list[Message]], list[Message]]


def _with_one_opening(messages: list[Message]) -> list[Message]:
    opening = _opening(messages)
    return [_joined(opening), *messages[len(opening) :]] if opening else messages


def _without_late_system(messages: list[Message]) -> list[Message]:
    """It ends what the user or a tool has just said, or else opens what comes next."""
    turns = [[message] for message in _opening(messages)]
    waiting: list[Message] = []
    for message in messages[len(turns) :]:
        if message["role"] != "system":
            if waiting and message["role"] not in ("user", "tool"):
                turns.append([{"role": "user", "content": ""}, *waiting])
            elif waiting:
                message = {**message, "content": _joined([*waiting, message])["content"]}
            turns.append([message])
            waiting = []
        elif turns[-1][0]["role"] in ("user", "tool"):
            turns[-1].append(message)
        else:
            waiting.append(message)
    turns += [[{"role": "user", "content": ""}, *waiting]] if waiting else []
    return list(map(_joined, turns))


def _without_stray_results(messages: list[Message]) -> list[Message]:
    """Those that follow no call become what the user says."""
    repaired: list[Message] = []
    for message in messages:
        last = repaired[-1] if repaired else {"role": ""}
        is_stray = message["role"] == "tool" and not (
            "tool_calls" in last or last["role"] == "tool"
        )
        repaired.append(result_as_text(message) if is_stray else message)
    return repaired


def without_system_role(messages: list[Message]) -> list[Message]:
    """What system messages say becomes part of the user's turns."""
    opening = _opening(messages)
    rest = _without_late_system(messages)[len(opening) :]
    if not opening:
        return rest
    question = (
        rest.pop(0) if rest and rest[0]["role"] == "user" else {"role": "user", "content": ""}
    )
    return [{**question, "content": _joined([*opening, question])["content"]}, *rest]


def _without_repeated_roles(messages: list[Message]) -> list[Message]:
    turns: list[list[Message]] = []
    for message in messages:
        role, last = message["role"], turns[-1][-1] if turns else {"role": ""}
        if role == last["role"] and role in ("user", "assistant") and "tool_calls" not in last:
            turns[-1].append(message)
        else:
            turns.append([message])
    return [_joined(turn, turn[-1]) for turn in turns]


def _in_turns(messages: list[Message]) -> list[Message]:
    """With an empty turn wherever the user or the assistant would miss one."""
    repaired: list[Message] = []
    for message in messages:
        role, last = message["role"], repaired[-1]["role"] if repaired else "system"
        if role == "assistant" and last in ("system", "assistant"):
            repaired.append({"role": "user", "content": ""})
        elif role == "user" and (last == "tool" or (repaired and "tool_calls" in repaired[-1])):
            repaired.append({"role": "assistant", "content": ""})
        repaired.append(message)
    return repaired


def _as_plain_turns(messages: list[Message]) -> list[Message]:
    return _in_turns(_without_repeated_roles(with_calls_as_text(messages)))


def _opening(messages: list[Message]) -> list[Message]:
    return list(itertools.takewhile(lambda message: message["role"] == "system", messages))


def _joined(messages: list[Message], kept: Message | None = None) -> Message:
    """All but its text is that of `kept`, or of the first."""
    if len(messages) == 1:
        return messages[0]
    thought = paragraphs(*(message.get("reasoning_content", "") for message in messages))
    content = paragraphs(*(message["content"] for message in messages))
    thoughts = {"reasoning_content": thought} if thought else {}
    return {**(kept or messages[0]), "content": content, **thoughts}


# The gentlest first. They are made in this order.
REPAIRS: tuple[Repair, ...] = (
    _with_one_opening,
    _without_late_system,
    _without_stray_results,
    _without_repeated_roles,
    without_system_role,
    _in_turns,
    _as_plain_turns,
)
