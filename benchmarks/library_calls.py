"""Answers requests by calling a `Llama`, on either side.

As a script, it is the short program that stands in for a command that llama-cpp-python lacks. It
reads a setup and requests as JSON, and prints the answers.
"""

import json
import sys
from collections import deque
from typing import Any

from loading import Setup
from openai_requests import CHAT, COMPLETION, EMBEDDING, RERANK, Json, Request

_METHODS = {
    COMPLETION: "create_completion",
    CHAT: "create_chat_completion",
    EMBEDDING: "create_embedding",
    RERANK: "rank",
}


def keywords(setup: Setup, request: Request) -> Json:
    if "grammar" not in request.body:
        return request.body
    grammar = setup.module.LlamaGrammar.from_string(request.body["grammar"], verbose=False)
    return request.body | {"grammar": grammar}


def begin(setup: Setup, llm: Any, request: Request) -> Any:
    """`llm` may be an `AsyncLlama`."""
    return getattr(llm, _METHODS[request.route])(**keywords(setup, request))


def answer(setup: Setup, llm: Any, request: Request) -> Json:
    """Of a stream, the last chunk."""
    result = begin(setup, llm, request)
    return deque(result, maxlen=1)[0] if request.body.get("stream") else result


def main() -> None:
    fields, requests = json.load(sys.stdin)
    setup = Setup(**fields)
    llm, answers = setup.load(), []
    for route, body in requests:
        if "logit_bias" in body:  # JSON's keys are strings.
            body["logit_bias"] = {int(token): bias for token, bias in body["logit_bias"].items()}
        answers.append(answer(setup, llm, Request(route, body)))
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
