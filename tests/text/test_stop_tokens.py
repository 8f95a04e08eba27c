"""Stop strings that name control tokens."""

import copy

import pytest

from support.replies import finish_of, saying, text_of
from support.tiny_gguf import TURN_START
from surefoot.scheduler.reply_job import ReplyJob

START = "<|im_start|>"
REPLY = [*b"ab\n", TURN_START, *b"user\ncd\n"]  # And then <|im_end|>.
CASES = [
    ([START], "ab\n", 4),
    ([f"\n{START}"], "ab", 4),
    ([f"{START}user"], "ab\n", 8),
    ([f"b\n{START}us", "u"], "a", 6),
    (["\nuser"], "ab", 8),  # The text alone still matches.
    (["d\n<|im_end|>"], "ab\nuser\nc", 12),
    ([f"{START}assistant"], "ab\nuser\ncd\n", 12),
    (["start", "<|im", "|>user", "_"], "ab\nuser\ncd\n", 12),
]


@pytest.mark.parametrize(("stop", "text", "count"), CASES, ids=repr)
def test_completions_and_chats(llm, stop, text, count):
    for call, prompt in (
        (llm, "1"),
        (llm.create_chat_completion, [{"role": "user", "content": "1"}]),
    ):
        options = {"stop": stop, "max_tokens": 50}
        reply = call(prompt, logits_processor=saying(REPLY), **options)
        assert (text_of(reply), finish_of(reply)) == (text, "stop")
        assert reply["usage"]["completion_tokens"] == count
        assert text_of(call(prompt, logits_processor=saying(REPLY), stream=True, **options)) == text


@pytest.mark.parametrize("stream", [False, True])
def test_logprobs_leave_out_the_stop_strings_tokens(llm, stream):
    options = {"stop": [f"\n{START}u"], "logprobs": 1, "stream": stream}
    reply = llm("1", logits_processor=saying(REPLY), **options)
    tables = [chunk["choices"][0]["logprobs"] for chunk in (reply if stream else [reply])]
    assert [token for table in tables if table for token in table["tokens"]] == ["a", "b"]


@pytest.mark.parametrize(("count", "reason"), [(4, None), (5, "stop")])
def test_a_reply_that_is_rebuilt_from_its_tokens(llm, monkeypatch, count, reason):
    """As a new worker does it."""
    made = []
    construct = ReplyJob.__init__
    monkeypatch.setattr(
        ReplyJob, "__init__", lambda *args, **kw: made.append(args[1:]) or construct(*args, **kw)
    )
    llm("1", stop=[f"\n{START}u"], max_tokens=9, logits_processor=saying(REPLY))
    request, *others = made[0]
    request = copy.copy(request)
    request.delivered = REPLY[:count]
    job = ReplyJob(request, *others)
    job.rebuild()
    assert (job.read_rest().text, job.finish_reason) == ("ab", reason)
