"""Steering a tiny model's replies, and reading them."""

import numpy as np

from support.tiny_gguf import END_OF_TEXT, TURN_END

# A `logit_bias` under which a reply runs to `max_tokens`.
NO_END = dict.fromkeys([END_OF_TEXT, TURN_END], -np.inf)
# The same, and each token is then one or two visible characters.
VISIBLE = dict.fromkeys([*range(32), *range(127, TURN_END + 1)], -np.inf)


def saying(text: str | bytes):
    """A logits processor under which the model says `text`, a byte to a token, and then ends."""
    tokens = iter(text.encode() if isinstance(text, str) else text)

    def process(_, scores):
        return np.where(np.arange(len(scores)) == next(tokens, TURN_END), 0, -np.inf)

    return process


def text_of(reply) -> str:
    """Of a completion, a chat completion, or the chunks of either."""
    if not isinstance(reply, dict):
        return "".join(map(text_of, reply))
    [choice] = reply["choices"]
    if "text" in choice:
        return choice["text"]
    return choice.get("message", choice.get("delta")).get("content", "")


def finish_of(reply) -> str | None:
    return reply["choices"][0]["finish_reason"]
