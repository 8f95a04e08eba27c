"""The rest of llama-cpp-python's `Llama`: attributes, `sample`, pickling, tokenizers and types."""

import copy
import inspect
import pickle
import subprocess
import sys
import typing
from itertools import islice

import numpy as np
import pytest

from support.decoding import random_tokens
from support.replies import NO_END, VISIBLE, text_of
from support.tiny_gguf import TURN_END
from surefoot import Llama, LogitsProcessorList, MinTokensLogitsProcessor
from surefoot.compat.keywords import ChatKeywords, CompletionKeywords
from surefoot.errors import InvalidArgumentError, StateError
from surefoot.llama_grammar import LlamaGrammar
from surefoot.llama_speculative import LlamaPromptLookupDecoding
from surefoot.llama_tokenizer import BaseLlamaTokenizer

TOKENS = random_tokens(20)


def test_attributes(tiny_path):
    llm = Llama(tiny_path, n_gpu_layers=0, n_ctx=200, n_batch=8, numa=True, n_threads=1)
    llm.eval(TOKENS)
    assert (llm.context_params.n_ctx, llm.model_params.n_gpu_layers) == (256, 0)
    assert (llm.n_batch, llm.numa, llm.n_threads, llm.lora_scale) == (8, True, 1, 1.0)
    assert llm.cache is llm.draft_model is llm.chat_handler is llm.lora_path is None
    assert llm._input_ids.tolist() == TOKENS
    assert llm.eval_logits == llm._scores[-1:].tolist()
    assert llm.tokenizer().encode("ab") == llm.tokenizer_.tokenize(b"ab") == llm.tokenize(b"ab")
    assert Llama.longest_token_prefix([1, 2, 3], [1, 2, 4, 5]) == 2


def test_sample_and_eval_make_what_generate_does(llm):
    expected = list(islice(llm.generate(TOKENS, temp=0), 10))
    llm.reset()
    llm.eval(TOKENS)
    for token in expected:
        assert llm.sample(temp=0) == token
        llm.eval([token])


def test_sample_draws_anew_and_follows_the_seed(llm):
    llm.eval(TOKENS)
    series = []
    for _ in range(2):
        llm.set_seed(0)
        series.append([llm.sample(temp=5) for _ in range(20)])
    assert series[0] == series[1]
    assert len(set(series[0])) > 5


def test_sample_at_an_earlier_token(tiny_path, llm):
    scoring = Llama(tiny_path, device="cpu", logits_all=True)
    scoring.eval(TOKENS)
    best = scoring.scores.argmax(1).tolist()
    assert [scoring.sample(temp=0, idx=index) for index in range(-1, 20)] == [best[-1], *best]
    llm.eval(TOKENS)
    for index in (3, 20):
        with pytest.raises(InvalidArgumentError, match=f"idx={index} .* logits_all"):
            llm.sample(idx=index)
    llm.n_tokens = 4
    assert (llm.sample(temp=0), llm.n_tokens) == (best[3], 4)


def test_sample_obeys_penalties_processors_and_a_grammar(llm):
    with pytest.raises(StateError, match="eval"):
        llm.sample()
    llm.eval([65, 66])

    def prefer(ids, scores):
        assert ids.tolist() == [65, 66]
        return -abs(np.arange(len(scores)) - 65.0)

    options = {"temp": 0, "logits_processor": prefer}
    assert llm.sample(**options) == 65
    assert llm.sample(**options, presence_penalty=9) == 64
    assert llm.sample(**options, grammar=LlamaGrammar.from_string('root ::= "z" | "1"')) == 49


def test_generate_ends_with_its_grammar(llm):
    grammar = LlamaGrammar.from_string('root ::= "12"')
    *text, end = llm.generate([1], grammar=grammar)
    assert (text, llm.detokenize([end])) == (list(b"12"), b"")


@pytest.mark.parametrize("mode", [1, 2])
def test_mirostat_carries_its_state_from_token_to_token(llm, mode):
    options = {"seed": 1, "max_tokens": 60, "logit_bias": VISIBLE, "mirostat_mode": mode}
    texts = [text_of(llm("Hi", **options, mirostat_tau=2, mirostat_eta=eta)) for eta in (0, 1)]
    assert texts[0] != texts[1]
    assert texts[0][0] == texts[1][0]


def test_one_min_tokens_processor_serves_every_call(llm):
    processors = LogitsProcessorList([MinTokensLogitsProcessor(4, llm.token_eos())])
    bias = NO_END | {TURN_END: 100}
    replies = llm.batch(["a", "a b c d e f", "a b"], logits_processor=processors, logit_bias=bias)
    assert [reply["usage"]["completion_tokens"] for reply in replies] == [4, 4, 4]


def test_a_tokenizer_of_the_callers(tiny_path):
    class Shouting(BaseLlamaTokenizer):
        def tokenize(self, text, add_bos=True, special=True):
            return list(text.upper())

        def detokenize(self, tokens, prev_tokens=None, special=False):
            return bytes(tokens).lower()

    llm = Llama(tiny_path, device="cpu", tokenizer=Shouting())
    llm("ab", max_tokens=1)
    assert llm.eval_tokens == llm.tokenize("ab") == list(b"AB")
    assert llm.detokenize(llm.eval_tokens) == b"ab"
    assert llm.tokenizer().encode("ab") != llm.eval_tokens


@pytest.mark.parametrize("clone", [lambda llm: pickle.loads(pickle.dumps(llm)), copy.deepcopy])
def test_a_pickle_loads_the_file_again(tiny_path, monkeypatch, tmp_path, clone):
    monkeypatch.chdir(tiny_path.parent)
    draft = LlamaPromptLookupDecoding(3)
    llm = Llama(tiny_path.name, device="cpu", n_ctx=256, seed=5, draft_model=draft, n_parts=-1)
    llm("Hi", max_tokens=1)
    llm.chat_format = "chatml"
    monkeypatch.chdir(tmp_path)
    twin = clone(llm)
    assert (twin.n_ctx(), twin.chat_format, twin.draft_model.max_ngram_size) == (256, "chatml", 3)
    options = {"max_tokens": 20, "logit_bias": VISIBLE}
    assert text_of(twin("Hi", **options)) == text_of(llm("Hi", **options))
    assert len(pickle.dumps(llm)) < 2000


def test_it_is_silent(tiny_path, capfd):
    with Llama(tiny_path, device="cpu", embedding=True) as llm:
        llm("Hi", max_tokens=3, grammar=LlamaGrammar.from_string('root ::= "a"+'))
        llm.embed("Hi")
        llm.load_state(llm.save_state())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("method", "keywords"),
    [(Llama.create_completion, CompletionKeywords), (Llama.create_chat_completion, ChatKeywords)],
)
def test_the_typed_keywords_are_the_methods(method, keywords):
    hints = typing.get_type_hints(method)
    names = list(inspect.signature(method).parameters)[2:]
    assert typing.get_type_hints(keywords) == {n: hints[n] for n in names if n != "stream"}


@pytest.mark.full
def test_a_type_checker_knows_the_results(tmp_path):
    (program := tmp_path / "program.py").write_text("""
import pydantic
from surefoot import AsyncLlama, Llama

async def main(llm: Llama) -> None:
    text: str = llm("Hi", max_tokens=3)["choices"][0]["text"]
    for chunk in llm.create_chat_completion([{"role": "user", "content": text}], stream=True):
        chunk["choices"][0]["finish_reason"]
    async for part in await AsyncLlama(llm)("Hi", stream=True):
        text = part["choices"][0]["text"]
    text = llm.parse([], list[str])[0] + await AsyncLlama(llm).parse([], pydantic.TypeAdapter(str))
    llm.parse([], int).upper()  # type: ignore[attr-defined]
    llm.create_chat_completion([], tools=[main, {}], tool_choice=main, response_format=list[int])
    llm("Hi", max_token=3)  # type: ignore[call-overload]
    llm("Hi")["choice"]  # type: ignore[typeddict-item]
""")
    command = [sys.executable, "-m", "mypy", "--strict", program]
    checked = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout
