"""Shows a model pictures as a user would, and holds its logits against an oracle's."""

import numpy as np
import pytest

from support.peer import in_peer
from support.tolerances import TOLERANCE, distance
from surefoot import Llama

CONTEXT = 1024
LAST = 10  # The peer keeps no logits of a picture's rows, so these tokens must be text.


def seen(model, messages, **options):
    """The prompt's tokens, and the logits of each."""
    usual = {"device": "cpu", "n_ctx": CONTEXT, "n_threads": 1, "logits_all": True}
    with Llama(model, **usual | options) as llm:
        count = llm.create_chat_completion(messages, max_tokens=1)["usage"]["prompt_tokens"]
        return llm.input_ids[:count], llm.scores[:count].copy()


def assert_sees_as_transformers(family, model, conversation="several", **options):
    tokens, logits = seen(model, family.messages(conversation), **family.options | options)
    expected = family.answer(conversation)
    np.testing.assert_array_equal(tokens, expected.input_ids)
    assert distance(logits, expected.logits) < TOLERANCE


def expect_the_known_miss(request, name, kernel_set):
    """For a tower in 16 bits, whose weights and inputs the x86 kernels round once more."""
    if (name, kernel_set) == ("qwen35moe", "fastest"):
        reason = "up to 0.6% from transformers on x86, where the plain kernels are 0.21%"
        request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))


def seen_by_the_peer(model, mmproj, messages):
    """The logits of the prompt's `LAST` tokens in llama-cpp-python."""
    return in_peer(_prompts_logits, str(model), str(mmproj), messages, CONTEXT)[-LAST:]


def _prompts_logits(Llama, model, mmproj, messages, context):
    from llama_cpp.llama_chat_format import MTMDChatHandler

    handler = MTMDChatHandler(mmproj, verbose=False, use_gpu=False)
    llm = Llama(model, chat_handler=handler, n_ctx=context, logits_all=True, verbose=False)
    # The handler evaluates the prompt, and then calls this for the reply.
    llm.create_completion = lambda **_: iter(())
    llm.create_chat_completion(messages, stream=True)
    return llm.scores[: llm.n_tokens].copy()
