"""Conversations and tools of every shape that clients send, from a seed."""

import random

_TEXTS = [
    "Hi",
    ' Is 1 < 2 & "é" [{{ odd }}]?\n',
    "\nTwo\n\nlines ",
    '{"sent": true}',
    "back\\slash {} %s",
    "日本語",
]
_KEYS = ["city", "Zone", "count", "b_2", "items", "name", "ünit"]


class Chats:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self._calls = 0

    def tools(self):
        return [self._tool(f"tool_{n}") for n in range(self._random.choice([0, 1, 3]))] or None

    def messages(self, *, calls, parallel=True, system=True):
        """Ends with a question, a result or, where there are no calls, perhaps an answer."""
        messages = [self._said("system")] if system and self._chance(0.5) else []
        for turn in range(turns := self._random.randint(1, 3)):
            messages.append(self._said("user", f" ({turn})"))
            for _ in range(self._random.randint(0, 2) if calls else 0):
                messages += self._step(self._random.randint(1, 3) if parallel else 1)
            if turn < turns - 1 or (not calls and self._chance(0.1)):
                messages.append(self._answer())
        return messages

    def _chance(self, share):
        return self._random.random() < share

    def _text(self):
        return self._random.choice(_TEXTS)

    def _said(self, role, number=""):
        return {"role": role, "content": number + self._text()}

    def _answer(self):
        message = self._said("assistant")
        if self._chance(0.3):
            message["reasoning_content"] = self._text()
        elif self._chance(0.3):
            tags = self._random.choice([("<think>", "</think>"), ("<|channel>", "<channel|>")])
            message["content"] = f"{tags[0]}\nHm.\n{tags[1]}\n\n{message['content']}"
        return message

    def _step(self, count):
        calls = [self._call() for _ in range(count)]
        message = self._answer() if self._chance(0.3) else {"role": "assistant", "content": ""}
        if self._chance(0.5):
            message["reasoning_content"] = self._text()
        results = [self._said("tool") | {"tool_call_id": call["id"]} for call in calls]
        return [message | {"tool_calls": calls}, *results]

    def _call(self):
        self._calls += 1
        function = {"name": f"tool_{self._calls % 3}", "arguments": self._object(2)}
        return {"id": f"{self._calls:09}", "type": "function", "function": function}

    def _keys(self):
        return self._random.sample(_KEYS, self._random.randint(0, 3))

    def _object(self, depth):
        return {key: self._value(depth) for key in self._keys()}

    def _value(self, depth):
        if depth and self._chance(0.4):
            return self._random.choice([self._object(depth - 1), [self._value(depth - 1), 1]])
        return self._random.choice([self._text(), 7, -1.5, True, False, None, []])

    def _tool(self, name):
        function = {"name": name, "description": self._text()}
        if self._chance(0.9):
            function["parameters"] = self._object_schema(2)
        return {"type": "function", "function": function}

    def _object_schema(self, depth):
        keys = self._keys()
        schema = {"type": "object", "properties": {key: self._schema(depth) for key in keys}}
        return schema | ({"required": keys[:2]} if self._chance(0.7) else {})

    def _schema(self, depth):
        simple = [
            *({"type": kind} for kind in ("string", "integer", "number", "boolean", "array")),
            {"type": "string", "enum": ["slow", "fast"], "default": "slow"},
            {"type": "string", "nullable": True, "default": "é"},
            {"type": "integer", "maximum": 9, "default": 3},
            {"type": ["integer", "null"]},
            {"type": "object", "additionalProperties": {"type": "string"}},
            {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
            {"$ref": "#/$defs/Place"},
        ]
        schema = self._random.choice(simple)
        if depth and self._chance(0.5):
            inner = [self._schema(depth - 1) for _ in range(2)]
            nested = [self._object_schema(depth - 1), {"type": "array", "items": inner[0]}]
            schema = self._random.choice([*nested, {"oneOf": inner}])
        return schema | ({"description": self._text()} if self._chance(0.5) else {})
