"""A GPU sends only each row's likeliest tokens, and nobody can tell."""

import itertools
import warnings

import numpy as np
import pytest
from gpu_reference import assert_close, on_cpu, on_gpu
from tiny_families import TinyQwen35

from support.decoding import assert_same_bits, random_tokens, rows_for
from support.replies import text_of
from support.scheduling import record_batches
from support.tiny_gguf import Shape, Tensor, TinyModel
from surefoot import Llama, LlamaGrammar, LlamaRAMCache
from surefoot.errors import DeviceError, DeviceWarning, NumericError, UnsupportedModelError
from surefoot.native.context import Context, KeptLogits, Output

NARROW = Shape(width=8, hidden=8, layers=1, heads=1, kv_heads=1, head_size=8)
PROMPT = random_tokens(5)
REQUEST = {"prompt": PROMPT, "max_tokens": 6, "seed": 3}


def unchanged(_, scores):
    """As a logits processor, it makes a request take whole logits."""
    return scores


def with_vocabulary(size):
    model = TinyModel("F32", NARROW)
    weights = Tensor.random(np.random.default_rng(size), size, NARROW.width, "F32")
    model.tensors["token_embd.weight"] = weights
    model.tensors["output.weight"] = Tensor("F32", weights.data.copy())
    for key, filler in [("tokens", "<{}>".format), ("token_type", lambda _: 1)]:
        values = model.metadata[f"tokenizer.ggml.{key}"]
        values[:] = [*values, *map(filler, range(len(values), size))][:size]
    model.metadata["llama.vocab_size"] = size
    return model


def decode(context, kinds):
    tokens = random_tokens(len(kinds))
    rows = rows_for(context.create_sequence(), [token % 128 for token in tokens])
    return context.decode([(*row[:3], kind) for row, kind in zip(rows, kinds, strict=True)])


def assert_likeliest(candidates, logits):
    found = np.asarray(candidates).reshape(len(logits), -1)
    expected = np.argsort(-logits, kind="stable")[:, : found.shape[1]]
    np.testing.assert_array_equal(found["token"], expected)
    np.testing.assert_array_equal(found["logit"], np.take_along_axis(logits, expected, 1))


ARRANGEMENTS = {
    "random": lambda weights: weights,
    "ties": lambda weights: weights[np.random.default_rng(0).integers(0, 7, len(weights))],
    "all equal": lambda weights: 0 * weights,
    "in order": lambda weights: np.linspace(-1, 1, len(weights))[:, None] * weights[0],
}


@pytest.mark.parametrize(
    ("size", "arrangement"),
    [
        *itertools.product([8257], ARRANGEMENTS),
        (128, "random"),
        (301, "ties"),
        (8192, "in order"),
        pytest.param(262_144, "random", marks=pytest.mark.full),
    ],
)
def test_candidates_are_the_likeliest_in_order(gpu, write, size, arrangement):
    model = with_vocabulary(size)
    weights = model.tensors["output.weight"].values()
    model.tensors["output.weight"] = Tensor.of(ARRANGEMENTS[arrangement](weights))
    context = on_gpu(write(model))
    candidates = decode(context, [Output.CANDIDATES] * 2).candidates
    kept = [context.fetch_logits(KeptLogits(candidates, row)) for row in range(2)]
    logits = decode(context, [Output.LOGITS] * 2).logits
    assert_likeliest(candidates, logits)
    assert_same_bits(np.array(kept), logits)


def test_kinds_of_output_mix_in_a_call_of_many_rows(gpu, write):
    context = on_gpu(write(with_vocabulary(130)))
    kinds = np.random.default_rng(0).choice(list(Output), 90, p=[0.05, 0.7, 0.05, 0.2])
    mixed = decode(context, kinds.tolist())
    asked = kinds[np.isin(kinds, [Output.LOGITS, Output.CANDIDATES])]
    last = int((asked == Output.CANDIDATES).sum()) - 1
    first_kept, last_kept = (
        context.fetch_logits(KeptLogits(mixed.candidates, row)) for row in (0, last)
    )
    whole = decode(context, np.where(kinds == Output.CANDIDATES, Output.LOGITS, kinds).tolist())
    assert_same_bits(mixed.logits, whole.logits[asked == Output.LOGITS])
    assert_same_bits(mixed.hidden, whole.hidden)
    assert_likeliest(mixed.candidates, whole.logits[asked == Output.CANDIDATES])
    assert first_kept is None
    assert_same_bits(last_kept, whole.logits[asked == Output.CANDIDATES][-1])
    assert context.fetch_logits(KeptLogits(mixed.candidates, last)) is None


@pytest.mark.parametrize(("value", "token"), [(np.nan, 0), (np.inf, 4000), (-np.inf, 8256)])
def test_any_logit_that_is_not_finite_is_an_error(gpu, write, value, token):
    model = with_vocabulary(8257)
    model.tensors["output.weight"].corrupt(value, token)
    with pytest.raises(NumericError, match="non-finite logits"):
        decode(on_gpu(write(model)), [Output.CANDIDATES])


def test_where_candidates_would_save_nothing(gpu, write):
    for context in (on_cpu(write(with_vocabulary(300))), on_gpu(write(with_vocabulary(127)))):
        assert context.candidate_count == 0
        with pytest.raises(UnsupportedModelError, match="no candidates"):
            context.decode([(context.create_sequence(), 1, 0, Output.CANDIDATES)])


def test_a_token_downloads_a_kilobyte(machine, write):
    with Llama(write(with_vocabulary(32_000))) as llm:
        before = machine.counters()
        used = llm.create_chat_completion([{"role": "user", "content": "Hi"}], max_tokens=4, seed=1)
        downloaded = machine.counters()["downloaded_bytes"] - before["downloaded_bytes"]
    assert used["usage"]["completion_tokens"] == 4
    assert downloaded < 4 * 1100


def test_logits_are_read_once_and_in_whole_sectors(machine, write):
    size = 32_000
    context = on_gpu(write(with_vocabulary(size)))
    before = machine.kernel_traffic()
    decode(context, [Output.CANDIDATES])
    after = machine.kernel_traffic()
    maxima, selection = (
        {name: count - before[kernel][name] for name, count in after[kernel].items()}
        for kernel in ("group_maxima", "select_candidates")
    )
    assert maxima["used_bytes"] == 32 * maxima["loaded_sectors"] == 4 * size
    assert 0.9 * 32 * selection["loaded_sectors"] <= selection["used_bytes"] < 48_000


def test_the_self_check_proves_the_candidates(machine, small_model):
    machine.reset("--corrupt noise:4")  # After the logits of its three batches.
    with pytest.raises(DeviceError, match="self-check: it found other likeliest tokens"):
        on_gpu(small_model)


def test_64_rows_are_one_wait_and_one_copy(machine, write):
    machine.reset("--fast")
    context = on_gpu(write(with_vocabulary(300)))
    rows = rows_for(context.create_sequence(), random_tokens(65), output=Output.CANDIDATES)
    context.decode(rows[:1])
    before = machine.counters()
    context.decode(rows[1:])
    spent = {name: count - before[name] for name, count in machine.counters().items()}
    assert (spent["syncs"], spent["downloaded_bytes"]) == (1, 64 * 1024 + 4)
    assert spent["copies"] < 8


@pytest.fixture
def llm(gpu, write):
    """Every logit is tied with two others."""
    model = TinyModel("F32", NARROW)
    model.tensors["output.weight"].data[:] = np.tile(
        model.tensors["output.weight"].data[:100], (3, 1)
    )
    with Llama(write(model), device="cuda") as llm:
        yield llm


def kinds_in(batches):
    return {row[3] for rows in batches for row in rows} - {Output.NONE}


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({}, Output.CANDIDATES),
        ({"temperature": 0, "top_k": 0}, Output.CANDIDATES),
        ({"temperature": 9, "top_k": 128, "typical_p": 0.9}, Output.CANDIDATES),
        ({"repeat_penalty": 1.3, "presence_penalty": 1.5}, Output.CANDIDATES),
        ({"presence_penalty": -1.5}, Output.LOGITS),
        ({"top_k": 129}, Output.LOGITS),
        ({"logit_bias": {5: 1}}, Output.LOGITS),
        ({"logprobs": 1}, Output.LOGITS),
        ({"stopping_criteria": lambda *_: False}, Output.LOGITS),
        ({"grammar": LlamaGrammar.from_string("root ::= [a-z]+")}, Output.LOGITS),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else value.name,
)
def test_the_reply_is_that_of_whole_logits(llm, monkeypatch, settings, kind):
    llm(**REQUEST, **settings, logits_processor=unchanged)
    expected = llm.eval_tokens
    assert len(expected) > len(PROMPT)
    llm.reset()
    batches = record_batches(monkeypatch)
    llm(**REQUEST, **settings)
    assert (llm.eval_tokens, kinds_in(batches)) == (expected, {kind})


def test_requests_of_both_kinds_share_steps(llm, monkeypatch):
    def replies(processors):
        llm.reset()
        streams = [
            llm(PROMPT[seed:], max_tokens=5, seed=seed, stream=True, logits_processor=processor)
            for seed, processor in enumerate(processors)
        ]
        starts = [text_of(next(stream)) for stream in streams]
        return [start + text_of(stream) for start, stream in zip(starts, streams, strict=True)]

    expected = replies([unchanged] * 3)
    batches = record_batches(monkeypatch)
    assert replies([None, unchanged, None]) == expected
    assert any(len(kinds_in([rows])) == 2 for rows in batches)


READERS = {
    "scores": lambda llm: llm.scores[-1:],
    "eval_logits": lambda llm: np.array(llm.eval_logits, np.float32),
    "state": lambda llm: llm.save_state().scores,
    "sample": lambda llm: np.array([llm.sample(temp=0)], np.float32),
}


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_logits_can_be_read_afterwards_and_between_tokens(llm, monkeypatch, read):
    def readings(**settings):
        llm.reset()
        llm(**REQUEST, **settings)
        after = read(llm)
        tokens = itertools.islice(llm.generate(PROMPT, temp=0, **settings), 2)
        return np.concatenate([after, *(read(llm) for _ in tokens)])

    batches = record_batches(monkeypatch)
    expected, calls = readings(logits_processor=unchanged), len(batches)
    assert_same_bits(readings(), expected)
    assert (len(batches), kinds_in(batches[calls:])) == (2 * calls, {Output.CANDIDATES})


def test_a_prompt_cache_holds_the_logits(llm):
    llm.set_cache(cache := LlamaRAMCache())
    llm(**REQUEST)
    assert_same_bits(cache[llm.eval_tokens].scores, llm.scores[-1:])
    assert llm.scores[-1].any()


def test_logits_outlast_another_requests_steps(llm, monkeypatch):
    other = llm(PROMPT[1:], max_tokens=30, seed=1, stream=True)
    next(other)
    next(llm.generate(PROMPT))
    text_of(other)
    batches = record_batches(monkeypatch)
    scores = llm.scores[-1:]
    assert not batches
    assert_close(scores, scores_on_cpu(llm))


def scores_on_cpu(llm):
    with Llama(llm.model_path, device="cpu") as cpu:
        cpu.eval(llm.eval_tokens)
        return cpu.scores[-1:]


@pytest.mark.parametrize("model", [lambda: TinyModel("F32", NARROW), lambda: TinyQwen35("ra")])
def test_logits_that_an_interrupted_step_replaced_are_computed_again(
    gpu, write, monkeypatch, model
):
    def interrupted(context, rows, decode=Context.decode):
        outputs = decode(context, rows)
        if rows[0][2] == len(PROMPT) + 1:
            raise KeyboardInterrupt
        return outputs

    with Llama(write(model()), device="cuda") as llm:
        monkeypatch.setattr(Context, "decode", interrupted)
        with pytest.raises(KeyboardInterrupt):
            llm(**REQUEST)
        assert llm.n_tokens == len(PROMPT) + 1
        assert_close(llm.scores[-1:], scores_on_cpu(llm))


@pytest.mark.parametrize("fault", ["--fail copy:1:999", "--corrupt nan"])
@pytest.mark.parametrize("reads_scores", [False, True])
def test_a_gpu_that_fails_between_tokens(machine, small_model, fault, reads_scores):
    with Llama(small_model, device="cpu") as cpu:
        expected = list(itertools.islice(cpu.generate(PROMPT, temp=0), 4))
    with Llama(small_model) as llm:
        stream = llm.generate(PROMPT, temp=0)
        tokens = [next(stream), next(stream)]
        machine.set_faults(fault)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            if reads_scores:
                assert_close(llm.scores[-1:], scores_on_cpu(llm))
            tokens += [next(stream), next(stream)]
        assert (tokens, llm.eval_tokens) == (expected, PROMPT + expected[:3])
        assert [warning.category for warning in caught] == [DeviceWarning]
