"""Requests to run side by side, and a view of the batches that they make."""

import functools
from pathlib import Path

import pytest

import surefoot.model.configuring
from support.decoding import random_tokens
from support.replies import VISIBLE
from surefoot.native.context import Context, ContextSettings, Row


def varied_requests(count: int, prompt_length: int = 40, max_tokens: int = 30) -> list[dict]:
    """Keywords for `Llama.__call__`. The prompts start alike, and then differ."""
    return [
        {
            "prompt": random_tokens(10, seed=99) + random_tokens(prompt_length - 10 - seed, seed),
            "max_tokens": max_tokens + seed,
            "seed": seed,
            "repeat_penalty": 1.1,
            "logit_bias": VISIBLE,
        }
        for seed in range(count)
    ]


def record_batches(monkeypatch: pytest.MonkeyPatch) -> list[list[Row]]:
    """A list that gains the rows of each native call that succeeds."""
    batches, decode = [], Context.decode

    def recording(context, rows):
        outputs = decode(context, rows)
        batches.append(rows)
        return outputs

    monkeypatch.setattr(Context, "decode", recording)
    return batches


def load_with_least_cache(path: Path, **options: object) -> surefoot.Llama:
    """With a context of 256 positions, and room for 320 in all."""
    with pytest.MonkeyPatch.context() as patch:
        settings = functools.partial(ContextSettings, cache_bytes=1)
        patch.setattr(surefoot.model.configuring, "ContextSettings", settings)
        return surefoot.Llama(path, device="cpu", n_ctx=256, **options)
