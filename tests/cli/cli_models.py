"""Altered copies of a GGUF file, and what the library makes of one."""

import shutil
from pathlib import Path

import gguf

from surefoot import Llama

# The flags under which the command's reply is that of `chat_reply` or `continuation`.
GREEDY = ("--temp", 0, "-n", 8)


def with_rows_set(source: Path, copy: Path, tensor: str, rows: slice, value: float) -> Path:
    shutil.copyfile(source, copy)
    reader = gguf.GGUFReader(copy, "r+")
    next(each for each in reader.tensors if each.name == tensor).data[rows] = value
    reader.data.flush()
    return copy


def with_bytes_replaced(source: Path, copy: Path, old: bytes, new: bytes) -> Path:
    assert len(old) == len(new)
    copy.write_bytes(source.read_bytes().replace(old, new))
    return copy


def chat_reply(llm: Llama, *said: str, system: str | None = None, **options) -> str:
    """`said` is the user's and the assistant's turns in alternation."""
    messages = [{"role": "system", "content": system}] if system else []
    messages += [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(said)]
    response = llm.create_chat_completion(messages, **{"temperature": 0, "max_tokens": 8} | options)
    return response["choices"][0]["message"]["content"]


def continuation(llm: Llama, text: str) -> str:
    return llm(text, temperature=0, max_tokens=8)["choices"][0]["text"]


def as_printed(reply: str) -> str:
    return reply.removesuffix("\n") + "\n"
