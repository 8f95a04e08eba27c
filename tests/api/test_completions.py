"""What completions and chats return, streamed or not."""

import inspect
import json
import time

import numpy as np
import pytest

from support.decoding import logits_of, open_context
from support.replies import NO_END, VISIBLE, finish_of, saying, text_of
from support.tiny_gguf import END_OF_TEXT, SMALL, TinyModel
from surefoot import Llama, LogitsProcessorList, StoppingCriteriaList
from surefoot.errors import NumericError
from surefoot.native.sampling import Sampler, Sampling

HI = [{"role": "user", "content": "Hi"}]


@pytest.fixture(params=["completion", "chat"])
def ask(request, llm):
    if request.param == "chat":
        return lambda **options: llm.create_chat_completion(HI, **options)
    return lambda **options: llm("Hi", **options)


def choice(finish_reason=None, **fields):
    return [{"index": 0, "logprobs": None, "finish_reason": finish_reason, **fields}]


def test_a_completion(llm, tiny_path):
    started = int(time.time())
    reply = llm.create_completion("123", logits_processor=saying("four"))
    assert json.loads(json.dumps(reply)) == reply
    assert reply.pop("id").startswith("cmpl-")
    assert started <= reply.pop("created") <= time.time()
    assert reply == {
        "object": "text_completion",
        "model": str(tiny_path),
        "choices": choice("stop", text="four"),
        "usage": {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7},
    }


def test_a_chat_completion(llm):
    reply = llm.create_chat_completion(HI, logits_processor=saying("Yes"), model="mine")
    assert reply["id"].startswith("chatcmpl-")
    assert (reply["object"], reply["model"]) == ("chat.completion", "mine")
    assert reply["choices"] == choice("stop", message={"role": "assistant", "content": "Yes"})
    assert reply["usage"]["completion_tokens"] == 3


def test_completion_chunks(llm):
    chunks = list(llm("1", stream=True, logits_processor=saying("abc"), max_tokens=2))
    expected = [choice(text="a"), choice(text="b"), choice("length", text="")]
    assert [chunk.pop("choices") for chunk in chunks] == expected
    assert chunks == [chunks[0]] * 3
    assert set(chunks[0]) == {"id", "object", "created", "model"}
    assert chunks[0]["object"] == "text_completion"


def test_chat_chunks(llm):
    chunks = list(llm.create_chat_completion(HI, stream=True, logits_processor=saying("a")))
    assert [chunk.pop("choices") for chunk in chunks] == [
        choice(delta={"role": "assistant"}),
        choice(delta={"content": "a"}),
        choice("stop", delta={}),
    ]
    assert chunks == [chunks[0]] * 3
    assert chunks[0]["object"] == "chat.completion.chunk"


def test_each_reply_has_its_own_id(ask):
    assert ask(max_tokens=1)["id"] != ask(max_tokens=1)["id"]


@pytest.mark.parametrize("stop", [None, ["a", "\n\n", "zz"]])
@pytest.mark.parametrize("seed", range(4))
def test_a_stream_joins_to_the_whole_reply(ask, seed, stop):
    """Random bytes at this temperature: whole characters, halves of them, and invalid ones."""
    options = {"seed": seed, "temperature": 5, "top_k": 0, "max_tokens": 150, "stop": stop}
    whole = ask(**options, logit_bias=NO_END)
    chunks = list(ask(**options, logit_bias=NO_END, stream=True))
    assert text_of(chunks) == text_of(whole)
    assert [finish_of(chunk) for chunk in chunks] == [None] * (len(chunks) - 1) + [finish_of(whole)]


def test_a_stream_never_splits_a_character(ask):
    chunks = ask(stream=True, logits_processor=saying("aé天🦙"))
    assert list(filter(None, map(text_of, chunks))) == list("aé天🦙")


def test_half_a_character_at_the_end_is_dropped(ask):
    assert text_of(ask(logits_processor=saying("a🦙"), max_tokens=3)) == "a"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("stop", "text", "finish"),
    [
        ("two", "one ", "stop"),
        (["é"], "one two thr", "stop"),
        (["one"], "", "stop"),
        (["wo", "two"], "one ", "stop"),
        (["thr", "two"], "one ", "stop"),
        (["twenty", ""], "one two thrée", "length"),
        (["ée and more"], "one two thrée", "length"),
        (["rée"], "one two th", "stop"),
        (["Hi"], "one two thrée", "length"),
    ],
    ids=str,
)
def test_stop_strings(ask, stream, stop, text, finish):
    reply = ask(
        logits_processor=saying("one two thrée..."), stop=stop, max_tokens=14, stream=stream
    )
    chunks = list(reply) if stream else [reply]
    assert (text_of(chunks), finish_of(chunks[-1])) == (text, finish)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("prompt", ["Hé", list("Hé".encode())], ids=["text", "ids"])
def test_echo(llm, prompt, stream):
    assert text_of(llm(prompt, echo=True, stream=stream, logits_processor=saying("!"))) == "Hé!"


@pytest.mark.parametrize("max_tokens", [None, 0, -1, 10**12])
def test_a_reply_can_fill_the_context(llm, max_tokens):
    reply = llm([5] * 500, max_tokens=max_tokens, logit_bias=NO_END)
    assert (reply["usage"]["total_tokens"], finish_of(reply)) == (llm.n_ctx(), "length")


@pytest.mark.parametrize("window", [0, 3, 64, -1])
def test_every_setting_reaches_the_sampler(tiny_path, window):
    """Against a loop with no scheduler and no cache. Penalties count the reply, not the prompt."""
    settings = {
        "seed": 7, "temperature": 1.3, "top_k": 12, "typical_p": 0.9, "top_p": 0.8, "min_p": 0.2,
        "repeat_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": -0.7,
    }  # fmt: skip
    llm = Llama(tiny_path, device="cpu", last_n_tokens_size=window)
    text = text_of(llm.create_chat_completion(HI, max_tokens=90, logit_bias=VISIBLE, **settings))
    prompt, reply = llm.eval_tokens[:-89], []
    context, sampler = open_context(tiny_path), Sampler(Sampling(**settings))
    for index in range(90):
        logits = logits_of(context, prompt + reply)[-1]
        logits[list(VISIBLE)] = -np.inf
        recent = reply if window < 0 else reply[::-1][:window]
        reply.append(sampler.sample(logits, recent, index))
    assert text == llm.detokenize(reply).decode()
    assert text_of(llm(prompt, max_tokens=90, logit_bias=VISIBLE, **settings)) == text


def replies(llm, **options):
    options |= {"max_tokens": 30, "temperature": 2, "logit_bias": VISIBLE}
    return [text_of(llm("Hi", **options)) for _ in range(3)]


@pytest.mark.parametrize("seed", [0, 42, np.int64(42)], ids=repr)
def test_the_seed_of_a_model_repeats_the_series(tiny_path, seed):
    series = replies(llm := Llama(tiny_path, device="cpu", seed=seed))
    assert len(set(series)) == 3
    assert replies(Llama(tiny_path, device="cpu", seed=int(seed))) == series
    llm.set_seed(seed)
    assert replies(llm) == series


@pytest.mark.parametrize("seed", [0, 42])
def test_the_seed_of_a_request_repeats_the_reply(llm, seed):
    assert len(set(replies(llm, seed=seed))) == 1
    assert replies(llm, seed=seed + 1) != replies(llm, seed=seed)


@pytest.mark.parametrize(
    "options", [{}, {"seed": -1}, {"seed": None}, {"seed": 0xFFFFFFFF}], ids=str
)
def test_without_a_seed_replies_differ(tiny_path, options):
    models = [Llama(tiny_path, device="cpu", **options) for _ in range(2)]
    assert len({text for llm in models for text in replies(llm, **options)}) == 6


def test_a_processor_sees_the_tokens_so_far_and_their_logits(llm, tiny_path):
    calls = []

    def watch(ids, scores):
        assert (ids.dtype, scores.dtype) == (np.intc, np.float32)
        calls.append((ids.tolist(), scores.copy()))
        return scores

    llm([1, 2], logits_processor=LogitsProcessorList([watch, saying("AB")]))
    assert [ids for ids, _ in calls] == [[1, 2], [1, 2, 65], [1, 2, 65, 66]]
    expected = logits_of(open_context(tiny_path), [1, 2, 65, 66])[1:]
    np.testing.assert_array_equal([scores for _, scores in calls], expected)


def test_a_bias_and_processors_both_apply_and_are_not_changed(ask):
    def ban_a(_, scores):
        scores[ord("a")] = -np.inf
        return scores

    processors, bias = [ban_a], {ord("a"): 2000, str(ord("b")): 1000}
    assert text_of(ask(logits_processor=processors, logit_bias=bias, max_tokens=2)) == "bb"
    assert (processors, len(bias)) == ([ban_a], 2)


@pytest.mark.parametrize("callback", ["logits_processor", "stopping_criteria"])
def test_a_callback_cannot_spoil_the_scores(llm, tiny_path, callback):
    def overwrite(_, scores):
        scores[:] = 0
        return scores if callback == "logits_processor" else False

    llm([1, 2], max_tokens=1, **{callback: overwrite})
    np.testing.assert_array_equal(llm.scores[-1], logits_of(open_context(tiny_path), [1, 2])[-1])


def test_a_processor_that_gives_nan_is_not_sampled(ask):
    with pytest.raises(NumericError, match="non-finite"):
        ask(logits_processor=lambda _, scores: scores * np.nan)


def test_stopping_criteria(llm):
    def has_three_more(ids, logits):
        assert logits.shape == (SMALL.vocab_size,)
        assert logits.any()
        return len(ids) == 5

    criteria = StoppingCriteriaList([lambda *_: False, has_three_more])
    reply = llm([1, 2], stopping_criteria=criteria, logits_processor=saying("abcdef"))
    assert (text_of(reply), finish_of(reply)) == ("abc", "stop")


@pytest.mark.parametrize("temperature", [0, 5])
def test_infinity_forces_a_token(ask, temperature):
    def force_b(_, scores):
        scores[ord("b")] = np.inf
        return scores

    options = {"max_tokens": 3, "temperature": temperature, "repeat_penalty": 2}
    assert text_of(ask(logit_bias={ord("a"): np.inf}, **options)) == "aaa"
    assert text_of(ask(logits_processor=force_b, **options)) == "bbb"
    with pytest.raises(NumericError, match="non-finite"):
        ask(logits_processor=lambda _, scores: np.r_[np.inf, np.nan, scores[2:]])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("chat_format", "end"),
    [("chatml", "<|im_end|>"), ("llama-2", "<|endoftext|>"), (None, "<|endoftext|>")],
)
def test_a_chat_stops_where_the_end_of_its_turn_is_spelled_out(tmp_path, chat_format, end, stream):
    model = TinyModel("F32", SMALL, metadata={"tokenizer.ggml.eos_token_id": END_OF_TEXT})
    llm = Llama(model.write(tmp_path / "model.gguf"), device="cpu", chat_format=chat_format)
    said = saying(f"Yes{end}and more")
    reply = llm.create_chat_completion(HI, logits_processor=said, stop="more", stream=stream)
    assert text_of(reply) == "Yes"


def test_calling_the_model_runs_an_override_of_create_completion(tiny_path):
    class Shouting(Llama):
        def create_completion(self, **options):
            return super().create_completion(**options | {"prompt": options["prompt"].upper()})

    assert text_of(Shouting(tiny_path, device="cpu")("hi", None, 1, echo=True)).startswith("HI")
    assert inspect.signature(Llama.__call__) == inspect.signature(Llama.create_completion)


def test_tokens_that_the_file_suppresses_are_never_sampled(tmp_path):
    suppressed = sorted(set(range(SMALL.vocab_size)) - set(b"ab"))
    model = TinyModel("F32", SMALL, metadata={"tokenizer.ggml.suppress_tokens": suppressed})
    with Llama(model.write(tmp_path / "model.gguf")) as llm:
        assert set(text_of(llm("Hi", max_tokens=60, temperature=50, seed=1))) == {"a", "b"}
