"""Pictures are encoded within steps, once, and change nothing about other replies."""

import _thread
import itertools
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from support.decoding import assert_same_bits, open_context, rows_for
from support.interrupts import interrupt_at
from support.pictures import asking, noise
from support.replies import VISIBLE, text_of
from support.scheduling import load_with_least_cache
from support.seeing import (
    REPLY,
    about,
    chat_logits,
    record_calls,
    record_tiles,
    seeing,
    seeing_files,
)
from support.sizes import full, some_quick
from support.tiny_vision import FAMILIES
from surefoot.errors import ContextOverflowError, InvalidArgumentError, NumericError, StateError
from surefoot.model.events import Logprobs
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.replies import chat_plan
from surefoot.model.requests import ChatRequest, Progress
from surefoot.native.context import ImageRows
from surefoot.native.model_file import ModelFile
from surefoot.native.tower import Tower
from surefoot.scheduler import batching, encoder

KINDS = some_quick(FAMILIES, ["gemma3", "qwen3vl", "pixtral"])


@pytest.fixture(autouse=True)
def smallest_steps(monkeypatch):
    """Of 32 rows, and of one layer of a tower."""
    monkeypatch.setattr(batching, "CALL_SECONDS", 0)


def call_for(llm, messages, progress=None, max_tokens=4, **fields):
    options = ReplyOptions(max_tokens=max_tokens, temperature=0)
    request = ChatRequest(messages, options=options, logit_bias=VISIBLE, top_logprobs=3, **fields)
    return llm.core_model.reply(request, progress=progress)


def scores_in(events):
    return [each[:3] for event in events if isinstance(event, Logprobs) for each in event.tokens]


def together(calls):
    """All are submitted before the first step."""
    for call in calls:
        call.poll()
    return [scores_in(call.run()) for call in calls]


def alone(family, messages, **options):
    return scores_in(call_for(seeing(family), messages, **options).run())


@pytest.mark.parametrize("family", KINDS)
def test_a_reply_follows_from_the_prompt_in_one_call_to_the_engine(family):
    llm, (path, mmproj) = seeing(family), seeing_files(family)
    messages = [asking("Is", noise(96, 80), "like", noise(40, 90, 1), "at all?")]
    plan = chat_plan(llm.core_model, llm.call_settings(), ChatRequest(messages))
    context, tower = open_context(path), Tower(ModelFile(mmproj), ModelFile(path))
    tower.load(context)
    sequence, images = context.create_sequence(), []
    for span in plan.spans:
        tower.begin(span.tile.pixels)
        while (embeddings := tower.advance()) is None:
            pass
        grid = len(span.rows), span.tile.columns
        images.append(ImageRows(sequence, span.start, *grid, embeddings[span.embeddings]))
    expected = context.decode(rows_for(sequence, plan.prompt), images).logits[-1]
    assert_same_bits(chat_logits(llm, messages, logit_bias={})[0], expected)
    usage = llm.create_chat_completion(messages, **REPLY)["usage"]
    assert usage["prompt_tokens"] == len(plan.prompt)


@pytest.mark.parametrize("family", KINDS)
def test_neighbours_and_cache_hits_change_no_bit(family, monkeypatch):
    chats = [about(0), about(1), [asking("No picture")], about(0, "And this?")]
    chats.append([{"role": "system", "content": "Be brief"}, *about(1)])
    expected = [alone(family, each) for each in chats]
    assert expected[0] != expected[1]
    llm, tiles = seeing(family), record_tiles(monkeypatch)
    assert together([call_for(llm, each) for each in chats]) == expected
    assert [scores_in(call_for(llm, each).run()) for each in chats] == expected
    assert len(tiles) == len(set(tiles)) > 1


def test_threads_meet_their_first_pictures_at_once():
    expected, llm = [chat_logits(seeing(), about(seed)) for seed in range(3)], seeing()
    with ThreadPoolExecutor(3) as threads:
        got = list(threads.map(lambda seed: chat_logits(llm, about(seed)), range(3)))
    assert_same_bits(np.array(got), np.array(expected))


def test_a_two_way_span_is_never_cut(monkeypatch):
    llm, calls = seeing("gemma3"), record_calls(monkeypatch)
    for length in range(1, 34, 4):
        llm.reset()
        llm.create_chat_completion([asking("x" * length, noise(), "y", noise(), "?")], **REPLY)
    spans = [(rows, image) for rows, images in calls for image in images]
    assert len(spans) == 18
    for rows, image in spans:
        assert {*range(image.position, image.position + 16)} <= {row[2] for row in rows}
    assert max(len(rows) for rows, _ in calls) < 32 + 16


def test_another_reply_gets_a_token_after_each_layer(monkeypatch):
    llm, order, advance = seeing("qwen3vl", speculate=False), [], Tower.advance
    monkeypatch.setattr(Tower, "advance", lambda tower: order.append("layer") or advance(tower))
    text = call_for(llm, [asking("Hi")], max_tokens=30, on_token=lambda _: order.append("token"))
    together([text, call_for(llm, about())])
    layers = order.count("layer")
    assert layers > 1
    assert order[: 2 * layers] == ["layer", "token"] * layers


def test_a_short_request_does_not_wait_for_all_of_a_long_ones_pictures(monkeypatch):
    monkeypatch.setattr(batching, "FEWEST_ROWS", 512)
    llm, tiles = seeing("mlp"), record_tiles(monkeypatch)
    call_for(llm, [asking(*(noise(seed=seed) for seed in range(1, 13)), "?")]).poll()
    call_for(llm, about(), max_tokens=1).run()
    assert len(tiles) < 5


def test_a_reused_prefix_needs_no_embeddings(monkeypatch):
    monkeypatch.setattr(encoder, "REMEMBERED_BYTES", 0)
    llm = seeing("gemma3")
    reply = llm.create_chat_completion(about(), **REPLY)["choices"][0]["message"]
    llm.create_chat_completion([*about(), reply, asking(noise(seed=5), "And this?")], **REPLY)
    tiles, calls = record_tiles(monkeypatch), record_calls(monkeypatch)
    llm.create_chat_completion(about(question="Which colour?"), **REPLY)
    assert not tiles
    assert not any(images for _, images in calls)


def test_the_least_recently_used_embeddings_are_forgotten(monkeypatch):
    llm, tiles = seeing("mlp"), record_tiles(monkeypatch)
    llm.create_chat_completion(about(0), **REPLY)
    size = llm.core_model.scheduler.encoder.embedding_bytes
    monkeypatch.setattr(encoder, "REMEMBERED_BYTES", 2 * size)
    counts = []
    for seed in [1, 0, 2, 0, 1]:
        llm.create_chat_completion(about(seed), **REPLY)
        counts.append(len(tiles))
    assert counts == [2, 2, 3, 3, 4]
    assert llm.core_model.scheduler.encoder.embedding_bytes == 2 * size


@pytest.mark.parametrize("family", KINDS)
@pytest.mark.parametrize("remembered", [0, math.inf], ids=["forgotten", "remembered"])
def test_an_evicted_reply_replays_its_picture(family, remembered, monkeypatch):
    expected = [alone(family, about(seed), max_tokens=70) for seed in range(4)]
    monkeypatch.setattr(encoder, "REMEMBERED_BYTES", remembered)
    llm, tiles = load_with_least_cache(seeing_files(family)[0]), record_tiles(monkeypatch)
    calls = [call_for(llm, about(seed), max_tokens=70) for seed in range(4)]
    assert together(calls) == expected
    assert any(call.job.was_evicted for call in calls)
    assert not remembered or len(tiles) == len(set(tiles))


def test_another_process_carries_a_reply_on_from_its_progress():
    first = call_for(seeing("qwen3vl"), [asking("At 9:59", noise(), "What?")], max_tokens=6)
    expected, request = scores_in(first.run()), first.job.request

    def progress():
        return Progress(request.prompt, [], request.delivered[:2], request.scored[:2])

    later = [asking("At 10:00", noise(), "What?")]
    assert scores_in(call_for(seeing("qwen3vl"), later, progress(), 6).run()) == expected
    with pytest.raises(StateError, match="cannot be carried on"):
        call_for(seeing("qwen3vl", image_max_tokens=2), later, progress())


def test_a_towers_error_fails_only_the_replies_about_that_picture(monkeypatch):
    expected = [alone("mlp", each) for each in ([asking("Hi")], about(1), about(0))]
    llm, tiles, advance = seeing("mlp"), record_tiles(monkeypatch), Tower.advance

    def failing(tower):
        if tiles[-1] == tiles[0]:
            raise NumericError("NaN")
        return advance(tower)

    (doomed := call_for(llm, about(0))).poll()
    with monkeypatch.context() as patch:
        patch.setattr(Tower, "advance", failing)
        assert together([call_for(llm, [asking("Hi")]), call_for(llm, about(1))]) == expected[:2]
    with pytest.raises(NumericError, match=r"mmproj-model.gguf cannot encode a picture: NaN"):
        doomed.run()
    assert scores_in(call_for(llm, about(0)).run()) == expected[2]


def test_ctrl_c_ends_a_long_layer(monkeypatch):
    expected, llm, outcomes = chat_logits(seeing(), about()), seeing(), []
    context, advance = llm.core_model.context, Tower.advance

    def until_cancelled(tower):
        _thread.interrupt_main()
        deadline = time.monotonic() + 60
        while not context.cancel_flag[0] and time.monotonic() < deadline:
            time.sleep(0.001)
        with pytest.raises(StateError, match="cancelled") as raised:
            advance(tower)
        outcomes.append(raised.value)
        raise raised.value

    with monkeypatch.context() as patch:
        patch.setattr(Tower, "advance", until_cancelled)
        with pytest.raises(KeyboardInterrupt):
            chat_logits(llm, about())
    assert len(outcomes) == 1
    assert_same_bits(chat_logits(llm, about()), expected)


@pytest.mark.parametrize("stride", [97, full(3)], ids=["a sample", "many"])
@pytest.mark.parametrize("family", ["gemma3", full("qwen3vl")])
def test_an_interrupt_anywhere_spoils_no_picture(family, stride):
    chats = about(0), about(1, "?")
    expected = [alone(family, each, max_tokens=2) for each in chats]
    for chance in itertools.count(step=stride):
        with seeing(family, speculate=False) as llm:
            bystander, victim = (call_for(llm, each, max_tokens=2) for each in chats)
            bystander.poll()
            with interrupt_at(chance) as raised:
                victim.run()
            again = call_for(llm, chats[1], max_tokens=2)
            assert [scores_in(each.run()) for each in (bystander, again)] == expected, raised
        if not raised:
            break
    assert chance > 300


def test_closing_the_model_ends_a_reply_whose_picture_is_half_encoded():
    llm = seeing()
    (call := call_for(llm, about())).poll()
    with closing(llm(" ", stream=True, **REPLY)) as stream:
        next(stream)
    llm.close()
    with pytest.raises(StateError, match="closed"):
        call.run()


def test_callers_and_drafts_see_only_tokens_of_the_vocabulary():
    shown, drafted = [], []
    llm = seeing("qwen3vl", draft_model=lambda ids: drafted.append(ids.tolist()) or [65])
    [pad] = llm.tokenize(b"<|image_pad|>", add_bos=False, special=True)
    reply = llm.create_chat_completion(
        about(),
        **REPLY,
        logits_processor=lambda ids, scores: shown.append(ids.tolist()) or scores,
    )
    llm(llm.eval_tokens, stopping_criteria=lambda ids, _: not shown.append(ids.tolist()))
    llm.sample(repeat_penalty=1.5, logits_processor=lambda ids, s: shown.append(list(ids)) or s)
    shown += [llm.eval_tokens, llm.input_ids.tolist(), llm.save_state().input_ids.tolist()]
    length = reply["usage"]["prompt_tokens"]
    prompt = shown[0]
    assert (len(prompt), prompt.count(pad)) == (length, 30)
    assert all(ids[:length] == prompt and min(ids) >= 0 for ids in shown)
    text = [token for token in prompt if token != pad]
    assert drafted
    assert all(ids[: len(text)] == text for ids in drafted)


@pytest.mark.parametrize("family", ["gemma3", full("qwen3vl"), full("idefics3")])
def test_the_default_sequence_keeps_its_picture(family, monkeypatch):
    monkeypatch.setattr(encoder, "REMEMBERED_BYTES", 0)
    llm = seeing(family)
    expected = chat_logits(llm, about(), logit_bias={}, max_tokens=1)[0]
    tokens, default = llm.eval_tokens, llm.core_model.scheduler.default
    llm.n_tokens -= 3
    default.evict()
    llm.eval(tokens[-3:])
    assert_same_bits(llm.scores[-1], expected)

    default.evict()
    assert next(llm.generate(tokens, temp=0)) == expected.argmax()
    assert_same_bits(llm.scores[-1], expected)
    echoed = llm(tokens, echo=True, logprobs=1, max_tokens=1)
    assert_same_bits(llm.scores[-1], expected)
    assert text_of(echoed).startswith(llm.detokenize(tokens).decode())

    with pytest.raises(InvalidArgumentError, match="stand for a picture"):
        llm.n_tokens = default.spans[0].start + 1
    assert llm.eval_tokens == tokens


def test_choices_are_scored_after_a_picture():
    llm = seeing("qwen3vl")
    logprobs = llm.logits_to_logprobs(chat_logits(llm, about(), logit_bias={})[0])
    llm.reset()
    scores = llm.score(about(), [[65], [66, 67]], per_token=True)
    assert [each[0] for each in scores] == pytest.approx(logprobs[65:67])


def test_an_overflow_says_what_the_pictures_take():
    with pytest.raises(
        ContextOverflowError, match=r"image_max_tokens. Its pictures take 30 tokens"
    ):
        seeing("qwen3vl", n_ctx=256).create_chat_completion(about(question="~" * 230))
