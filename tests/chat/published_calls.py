"""What each published template writes for a turn, and whether a model that says so is understood.

Nothing here uses the derivation: the text comes from the template alone.
"""

import dataclasses
import hashlib
import itertools
import json
import re

from chat_models import BOS, EOS, HI, Parsed, load, saying, tool

from support.shared_data import llama_cpp_source, published_template
from surefoot.chat.templates.template import ChatTemplate
from surefoot.errors import SurefootError
from surefoot.scheduler.cache.sequence import common_prefix

TOOLS = [
    tool(
        "edit_file",
        "Edit a file",
        ["path"],
        count={"type": "integer", "description": "How often"},
        force={"type": "boolean", "description": "Whether to"},
        lines={"type": "array", "items": {"type": "string"}, "description": "New lines"},
        path={"type": "string", "description": "Where"},
        text={"type": "string", "description": "What"},
    ),
    tool("clock", "Get the time"),
]
EDIT = (
    "edit_file",
    {
        "count": 7,
        "force": True,
        "lines": ["a", "b c"],
        "path": "42",
        "text": 'if a < b:\n  say("é") now',
    },
)
NOW = ("clock", {})
THOUGHT, SAID = "Is a < b?\nYes.", "One moment."

_MARKER = re.compile(r"<[^<>\s'\"%{}~+]*[|\uff5c][^<>\s'\"%{}~+]*>|\[/?[A-Z_]{3,}\]")
_THINKING = {"enable_thinking": True, "thinking": True}


def names():
    return sorted(path.stem for path in (llama_cpp_source() / "models/templates").glob("*.jinja"))


def halves():
    """The derivation was developed on the first, and then scored on the second."""
    order = sorted(names(), key=lambda name: hashlib.sha256(name.encode()).hexdigest())
    return sorted(order[::2]), sorted(order[1::2])


@dataclasses.dataclass
class Published:
    name: str

    def __post_init__(self):
        self.source = published_template(self.name)

    def model(self, folder, *, has_control_tokens):
        markers = sorted(set(_MARKER.findall(self.source)) - {BOS, EOS, "<|im_start|>"})
        metadata = {"llama.context_length": 16384}
        return load(folder, self.source, " ".join(markers[:60] * has_control_tokens), "", metadata)

    def turns(self):
        """The text of each kind that the template writes, and what it means."""
        kinds = [("", [EDIT]), ("", [NOW]), ("", [EDIT, NOW]), (SAID, [EDIT]), (SAID, [])]
        for content, calls in kinds:
            if (text := self.text(content, calls)) and all(name in text for name, _ in calls):
                said, thought = (each * (each in text) for each in (content, THOUGHT))
                yield text, Parsed(said, thought, tuple(calls))

    def text(self, content, calls):
        prompt, ending = self._render(HI, True), self._ending()
        for turn in _spellings(content, calls):
            whole = self._render([*HI, turn], False)
            text = whole[_shared_length(prompt, whole) :]
            if (
                all(name in text for name, _ in calls)
                and "{'" not in text
                and '\\"path' not in text
            ):
                return _as_generated(prompt, text, ending)
        return ""

    def _ending(self):
        return self._render([*HI, {"role": "assistant", "content": SAID}], False).partition(SAID)[2]

    def _render(self, messages, adds_prompt):
        try:
            template = ChatTemplate(self.source, bos_token=BOS, eos_token=EOS)
            options = {"tools": TOOLS, "add_generation_prompt": adds_prompt, **_THINKING}
            return "Hi".join(template.render(messages, **options).split("Hi")[-1:])
        except SurefootError:
            return ""


def _spellings(content, calls):
    """Templates differ in how they want a turn given."""
    thoughts = dict.fromkeys(("reasoning_content", "thinking", "reasoning"), THOUGHT)
    ids = [lambda at, _: f"call0000{at}", lambda at, name: f"functions.{name}:{at}"]
    for id, encode, said in itertools.product(ids, (dict, json.dumps), (content, content or None)):
        made = [
            {
                "id": id(at, name),
                "type": "function",
                "function": {"name": name, "arguments": encode(values)},
            }
            for at, (name, values) in enumerate(calls)
        ]
        yield {
            "role": "assistant",
            "content": said,
            **thoughts,
            **({"tool_calls": made} if made else {}),
        }


def _shared_length(prompt, whole):
    """Not within a marker."""
    shared = whole[: common_prefix(prompt, whole)]
    return len(re.sub(r"<[^<>\s]*$", "", shared))


def _as_generated(prompt, text, ending):
    """A turn in a history differs at both ends from what a model writes after the prompt."""
    last = re.findall(r"<[^<>]+>", prompt)[-1:]
    if last and "CHATBOT" in last[0]:  # More comes before this header in a prompt.
        text = text.removeprefix(last[0])
    if re.search(r"<think>\s*$", prompt) and "</think>" not in text:
        text = "</think>" + text
    text, ending = text.rstrip(), ending.rstrip()
    if ending and re.search(f"{re.escape(ending)}.{{0,20}}Assistant", text, re.DOTALL):
        text = text.partition(ending)[0]  # The content and the calls are two turns.
    shared = text[len(text) - common_prefix(text[::-1], ending[::-1]) :]
    has_instructions = len(shared) > 200  # Command R+ repeats them after each turn.
    return text.removesuffix(shared.lstrip(">")) if shared == ending or has_instructions else text


def understood(llm, text):
    """With a model that says the text, as far as its grammar lets it."""
    reply = llm.create_chat_completion(
        HI,
        tools=TOOLS,
        logits_processor=saying(llm, text),
        chat_template_kwargs=_THINKING,
        temperature=0,
        max_tokens=len(text.encode()) + 20,
    )
    message = reply["choices"][0]["message"]
    calls = tuple(
        (call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in message.get("tool_calls", ())
    )
    return Parsed((message["content"] or "").strip(), message.get("reasoning_content", ""), calls)
