"""Shows a model pictures as a user would, and holds its logits against an oracle's."""

import numpy as np

from support.tolerances import TOLERANCE, distance
from surefoot import Llama

CONTEXT = 1024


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
