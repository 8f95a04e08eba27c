"""The shape in which a template wants calls, results and thoughts."""

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from surefoot.chat.derivation import probes
from surefoot.chat.derivation.probes import ARGUMENTS, KEYS, NAMES, Prober, calling, results, saying
from surefoot.chat.messages import Message, paragraphs, with_one_call_per_turn
from surefoot.util.lazy import lazy_property

IdStyle = Literal["any", "short", "named"]

_ALONE: Mapping[str, Any] = {"add_generation_prompt": False}
_NO_THOUGHT = {"reasoning_content": ""}
_THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning", "thought", "think", "tool_plan")

# The variables that switch thinking on and off, where `enable_thinking` does not.
_SWITCHES = (
    ("thinking", True, False),
    ("thinking_mode", "enabled", "disabled"),
    ("thinking_mode", "thinking", "chat"),
    ("thinking_budget", -1, 0),
    ("reasoning_effort", "high", "no_think"),
    ("reasoning_effort", "high", "none"),
)


class CallStyle(NamedTuple):
    names_results: bool = False
    encodes_arguments: bool = False  # As JSON text.
    has_no_content: bool = False  # A turn that only calls has None.
    ids: IdStyle = "any"

    def applied(self, messages: list[Message]) -> list[Message]:
        if self == CallStyle():
            return messages
        styled, numbers = [], itertools.count()
        known: dict[str, tuple[str, str]] = {}  # By the id that was given: ours, and the name.
        for message in map(dict, messages):
            if calls := message.get("tool_calls"):
                message["tool_calls"] = [self._call(call, next(numbers)) for call in calls]
                for call, ours in zip(calls, message["tool_calls"], strict=True):
                    known[call["id"]] = ours["id"], call["function"]["name"]
                if self.has_no_content:
                    message["content"] = None
            elif message["role"] == "tool":
                given = message["tool_call_id"]
                message["tool_call_id"], name = known.get(given) or (_short(given), "tool")
                if self.names_results:
                    message.setdefault("name", name)
            styled.append(message)
        return [*styled]

    def _call(self, call: Message, number: int) -> Message:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if self.encodes_arguments:
            arguments = json.dumps(arguments, ensure_ascii=False, default=str)
        ids = {
            "any": call["id"],
            "short": _short(call["id"]),
            "named": f"functions.{name}:{number}",
        }
        return {**call, "id": ids[self.ids], "function": {"name": name, "arguments": arguments}}


_ID_STYLES: tuple[IdStyle, ...] = ("any", "short", "named")
_STYLES = [
    CallStyle(names, encodes, is_bare, ids)
    for names, encodes, is_bare in itertools.product((False, True), repeat=3)
    for ids in _ID_STYLES
]


class Habits:
    """Each is tried out when a conversation first needs it."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober

    def applied(self, messages: list[Message]) -> list[Message]:
        callers = [each for each in messages if "tool_calls" in each]
        place = self._place_of_remarks if any(each["content"] for each in callers) else "beside"
        if place == "apart":
            messages = [part for message in messages for part in _apart(message)]
        elif place == "thought":
            messages = [_said_in_thought(m) if "tool_calls" in m else m for m in messages]
        if any(each["tool_calls"][1:] for each in callers) and not self.has_parallel_calls:
            messages = with_one_call_per_turn(messages)
        if any("reasoning_content" in each for each in messages):
            messages = list(map(self._with_thought, messages))
        if any(map(_is_silent, messages)) and self._refuses_silence:
            messages = [
                {**each, "content": "..."} if _is_silent(each) else each for each in messages
            ]
        return self.styled(messages)

    def styled(self, messages: list[Message]) -> list[Message]:
        """Each stays one message."""
        has_calls = any("tool_calls" in each or each["role"] == "tool" for each in messages)
        style = self.call_style if has_calls else None
        return (style or CallStyle()).applied(self._with_empty_thoughts(messages))

    def switch(self, thinks: bool) -> dict[str, Any]:
        """The variables for that."""
        own = self._own_switch
        return {"enable_thinking": thinks} | ({own[0]: own[1] if thinks else own[2]} if own else {})

    def described(self, tool: Message) -> Message:
        """Some templates fail on a tool that leaves out what it may."""
        function = tool["function"]
        if function.keys() >= {"description", "parameters"} or self._takes_bare_tools:
            return tool
        usual = {"description": "", "parameters": {"type": "object", "properties": {}}}
        return {**tool, "function": function | {k: usual[k] for k in usual if k not in function}}

    @lazy_property
    def call_style(self) -> CallStyle | None:
        """None if the template writes no calls."""
        source = self._prober.source
        styles = _STYLES if "tool_calls" in source else _STYLES[:2] * (not source)
        shown = ((style, self._shown_call(style)) for style in styles)
        printed = None
        for style, text in shown:
            if f"{{'{KEYS[0]}'" in text:  # It printed a dict, where it expects text.
                printed = printed or style
            elif text:
                return style
        return printed

    @lazy_property
    def has_parallel_calls(self) -> bool:
        """Within one turn."""
        text = self._after(calling(ARGUMENTS, {KEYS[0]: probes.VALUES[1]}), *results(2))
        between, second, _ = text.partition(probes.VALUES[0])[2].partition(probes.VALUES[1])
        turn_end = self._after(saying(), **_ALONE).partition(probes.SAID)[2].strip()
        is_apart = bool(turn_end) and turn_end in between
        return bool(second) and not is_apart

    @lazy_property
    def shows_results(self) -> bool:
        return probes.RESULT in self._after(calling(ARGUMENTS), *results())

    @lazy_property
    def shows_tools(self) -> bool:
        return NAMES[0] in self._prober.prompt([probes.ASKING], probes.TOOLS)

    @lazy_property
    def thought_key(self) -> str | None:
        """None if the template writes no thoughts."""
        if not self._prober.clues:
            return None
        source = self._prober.source
        keys = [key for key in _THOUGHT_KEYS if key in source] if source else _THOUGHT_KEYS[:2]
        for turn in (saying(), calling(ARGUMENTS)):
            for key in keys:
                thinker = {**turn, key: probes.PONDERED}
                if probes.PONDERED in self._after(thinker, **self.switch(True), **_ALONE):
                    return key
        return None

    def _after(self, *messages: Message, **variables: Any) -> str:
        return self._prober.after_question(self.styled([*messages]), **variables)

    def _with_empty_thoughts(self, messages: list[Message]) -> list[Message]:
        if not any(each["role"] == "assistant" for each in messages) or not self._needs_thoughts:
            return messages
        return [{**_NO_THOUGHT, **m} if m["role"] == "assistant" else m for m in messages]

    @lazy_property
    def _refuses_silence(self) -> bool:
        empty, spoken = (self._after(saying(text), probes.ASKING) for text in ("", probes.SAID))
        return bool(spoken) and not empty

    @lazy_property
    def _needs_thoughts(self) -> bool:
        def shows(turn: Message) -> bool:
            return bool(self._prober.after_question([turn, probes.ASKING], None))

        is_suspect = "reasoning_content" in self._prober.source
        return is_suspect and not shows(saying()) and shows(saying(**_NO_THOUGHT))

    def _shown_call(self, style: CallStyle) -> str:
        turns = self._with_empty_thoughts([calling(ARGUMENTS), *results()])
        text = self._prober.after_question(style.applied(turns))
        call = text.partition(probes.RESULT)[0]
        is_whole = NAMES[0] in call and probes.VALUES[0] in call and f'\\"{KEYS[0]}' not in call
        return call if is_whole else ""

    @lazy_property
    def _place_of_remarks(self) -> Literal["beside", "apart", "thought"]:
        """For what is said beside a call, which a template may lose, or put after the result."""
        together = self._after(calling(ARGUMENTS, content=probes.SAID), *results())
        before_result, _, after_result = together.partition(probes.RESULT)
        if probes.SAID in before_result and probes.VALUES[0] in together:
            return "beside"
        if probes.SAID in after_result and self.thought_key:  # Gemma 4's then closes the turn.
            return "thought"
        later = saying("Done."), {"role": "user", "content": "Thanks."}
        apart = self._after(saying(), calling(ARGUMENTS), *results(), *later)
        return "apart" if probes.SAID in apart else "beside"

    def _with_thought(self, message: Message) -> Message:
        key = self.thought_key
        if not message.get("reasoning_content") or key in (None, "reasoning_content"):
            return message
        if "tool_calls" in message and message["content"] and self._loses_content:
            message = _said_in_thought(message)
        return {**message, str(key): message["reasoning_content"]}

    @lazy_property
    def _loses_content(self) -> bool:
        """Beside a call and a thought."""
        thought = {str(self.thought_key): probes.PONDERED}
        both = calling(ARGUMENTS, content=probes.SAID, **thought)
        return probes.SAID not in self._after(both, *results())

    @lazy_property
    def _takes_bare_tools(self) -> bool:
        bare = {"type": "function", "function": {"name": NAMES[0]}}
        return NAMES[0] in self._prober.prompt([probes.ASKING], [bare])

    @lazy_property
    def _own_switch(self) -> tuple[str, object, object] | None:
        def has_effect(name: str, on: object, off: object) -> bool:
            source = self._prober.source
            if name not in source or (
                isinstance(off, str) and not re.search(f"['\"]{off}", source)
            ):
                return False
            prompts = {
                self._prober.prompt([probes.ASKING], None, **{name: each}) for each in (on, off)
            }
            return len(prompts - {""}) == 2

        if has_effect("enable_thinking", True, False):
            return None
        return next((switch for switch in _SWITCHES if has_effect(*switch)), None)


def _is_silent(message: Message) -> bool:
    return message["role"] == "assistant" and not message["content"] and "tool_calls" not in message


def _said_in_thought(message: Message) -> Message:
    thought = paragraphs(message.get("reasoning_content", ""), message["content"])
    return {**message, "reasoning_content": thought, "content": ""} if thought else message


def _apart(message: Message) -> list[Message]:
    if not (message.get("tool_calls") and message["content"].strip()):
        return [message]
    return [{"role": "assistant", "content": message["content"]}, {**message, "content": ""}]


def _short(call_id: str) -> str:
    """Mistral's templates insist on nine letters and digits."""
    if re.fullmatch("[0-9A-Za-z]{9}", call_id):
        return call_id
    return hashlib.sha256(call_id.encode(errors="replace")).hexdigest()[:9]
