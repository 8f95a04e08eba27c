"""One engine's times to the first token after pictures, in a process of its own.

Reads a job from pictures.py as JSON, and prints its figures as JSON.
"""

import base64
import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

from loading import Setup, shared_options
from measure import peak_memory

CONTEXT = 2048


def question(picture: str, text: str) -> dict[str, Any]:
    url = "data:image/jpeg;base64," + base64.b64encode(Path(picture).read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": text}]
    return {"role": "user", "content": parts}


def first_token(llm: Any, messages: list[dict[str, Any]]) -> tuple[float, Any]:
    asked = time.perf_counter()
    reply = llm.create_chat_completion(messages, max_tokens=1, temperature=0)
    return time.perf_counter() - asked, reply


def measure(job: dict[str, Any]) -> dict[str, float]:
    formats = importlib.import_module(f"{job['package']}.llama_chat_format")
    handler = formats.MTMDChatHandler(job["projector"], verbose=False, use_gpu=False)
    options = shared_options(job["threads"]) | {"n_ctx": CONTEXT, "chat_handler": handler}
    llm = Setup(job["package"], job["model"], options).load()
    figures = {}
    for key, picture in zip(("first_seconds", "seconds"), job["pictures"], strict=True):
        messages = [question(picture, "What is in this picture?")]
        figures[key], reply = first_token(llm, messages)
    messages += [reply["choices"][0]["message"], {"role": "user", "content": "Say more."}]
    figures["follow_up_seconds"], _ = first_token(llm, messages)
    return figures | {"tokens": reply["usage"]["prompt_tokens"], "peak_bytes": peak_memory()}


if __name__ == "__main__":
    print(json.dumps(measure(json.load(sys.stdin))))
