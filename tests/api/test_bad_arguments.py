"""A wrong argument gets a typed error or a warning that names it, and harms nothing."""

import math
import warnings

import numpy as np
import pytest

from support.replies import text_of
from surefoot import Llama
from surefoot.errors import (
    ArgumentWarning,
    ContextOverflowError,
    DeviceError,
    DeviceWarning,
    InvalidArgumentError,
    UnsupportedFeatureError,
)

HI = [{"role": "user", "content": "Hi"}]
TOKEN_USES = {
    "completion": lambda llm, tokens: llm(tokens),
    "stream": lambda llm, tokens: llm(tokens, stream=True),
    "eval": lambda llm, tokens: llm.eval(tokens),
    "generate": lambda llm, tokens: llm.generate(tokens),
    "send": lambda llm, tokens: (next(stream := llm.generate([1])), stream.send(tokens)),
    "detokenize": lambda llm, tokens: llm.detokenize(tokens),
}


@pytest.fixture
def llm(llm):
    """Checks after each test that the model still answers as it did."""
    before = text_of(llm("Hi", temperature=0, max_tokens=8))
    llm.reset()
    yield llm
    assert text_of(llm("Hi", temperature=0, max_tokens=8)) == before


@pytest.mark.parametrize("token", [-1, 300, 2**32 + 1, 10**30])
@pytest.mark.parametrize("use", TOKEN_USES)
def test_a_token_id_out_of_range(llm, use, token):
    with pytest.raises(InvalidArgumentError, match=f"id {token} is out of range.* 300 tokens"):
        TOKEN_USES[use](llm, [1, token, 2])


@pytest.mark.parametrize("tokens", [[1.0], ["a"], [[1]], [None], 5, np.ones((1, 2), int)], ids=str)
@pytest.mark.parametrize("use", TOKEN_USES)
def test_token_ids_of_the_wrong_type(llm, use, tokens):
    with pytest.raises(InvalidArgumentError, match="list of integers"):
        TOKEN_USES[use](llm, tokens)


@pytest.mark.parametrize("use", ["eval", "generate", "send"])
def test_text_is_not_taken_for_token_ids(llm, use):
    with pytest.raises(InvalidArgumentError, match="list of integers"):
        TOKEN_USES[use](llm, b"Hello")


@pytest.mark.parametrize(
    ("use", "count"), [("completion", 512), ("stream", 512), ("eval", 513), ("generate", 513)]
)
def test_a_prompt_over_the_context(llm, use, count):
    expected = rf"^Requested tokens \({count}\) exceed context window of 512"
    with pytest.raises(ContextOverflowError, match=expected) as caught:
        TOKEN_USES[use](llm, [1] * count)
    assert isinstance(caught.value, ValueError)
    TOKEN_USES[use](llm, [1] * (count - 1))


def test_eval_over_the_context_keeps_what_was_evaluated(llm):
    llm.eval([1] * 500)
    with pytest.raises(ContextOverflowError, match=r"\(513\)"):
        llm.eval([1] * 13)
    assert llm.n_tokens == 500


def test_generate_without_reset_counts_what_was_evaluated(llm):
    made_earlier = llm.generate([1] * 13, reset=False)
    llm.eval([1] * 500)
    with pytest.raises(ContextOverflowError, match=r"\(513\)"):
        llm.generate([1] * 13, reset=False)
    with pytest.raises(ContextOverflowError, match=r"\(513\)"):
        next(made_earlier)


def test_whole_floats_are_whole_numbers(tiny_path):
    def replies(kind):
        llm = Llama(tiny_path, device="cpu", n_ctx=kind(256), n_threads=kind(1), seed=kind(4))
        options = {"max_tokens": kind(20), "top_k": kind(9)}
        return llm.n_ctx(), [text_of(llm("Hi", seed=seed, **options)) for seed in (None, kind(4))]

    assert replies(float) == replies(int)


def test_a_chat_over_the_context(llm):
    with pytest.raises(ContextOverflowError):
        llm.create_chat_completion([{"role": "user", "content": "1" * 600}], stream=True)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("temperature", "hot"),
        ("temperature", math.nan),
        ("temperature", 1e300),
        ("top_p", math.inf),
        ("min_p", [0.1]),
        ("top_k", 1.5),
        ("repeat_penalty", 0),
        ("frequency_penalty", 10**400),
        ("seed", "lucky"),
        ("seed", 1.5),
        ("max_tokens", "many"),
        ("max_tokens", 1.5),
        ("max_tokens", math.inf),
        ("stop", 5),
        ("stop", ["a", None]),
        ("logit_bias", [1]),
        ("logit_bias", {"word": 1}),
        ("logit_bias", {1.5: 1}),
        ("logit_bias", {1: math.nan}),
        ("logits_processor", [1]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_setting_fails_where_the_stream_is_made(llm, name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        llm("Hi", stream=True, **{name: value})
    with pytest.raises(InvalidArgumentError, match=name):
        llm.create_chat_completion(HI, stream=True, **{name: value})


def test_none_is_a_samplers_default(llm):
    unset = dict.fromkeys(["top_k", "top_p", "min_p", "repeat_penalty", "mirostat_mode"])
    options = {"max_tokens": 8, "seed": 1}
    assert text_of(llm("Hi", **options, **unset)) == text_of(llm("Hi", **options))


def test_numpy_numbers_are_numbers(llm):
    plain = {"temperature": 0.5, "top_k": 9, "seed": 3, "max_tokens": 9}
    from_numpy = {name: np.array(value)[()] for name, value in plain.items()}
    assert text_of(llm(np.array([1, 2]), **from_numpy)) == text_of(llm([1, 2], **plain))


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        (lambda llm: llm([]), "no tokens"),
        (lambda llm: llm.generate([]), "no tokens"),
        (lambda llm: llm.generate([], reset=False), "no tokens"),
        (lambda llm: llm(None), "list of integers"),
        (lambda llm: llm("\ud800"), "not valid Unicode"),
        (lambda llm: llm.tokenize(5), "str or bytes, not int"),
        (lambda llm: llm("Hi", logit_bias={300: 1}), "id 300 is out of range"),
        (lambda llm: llm("Hi", stopping_criteria=5), "stopping_criteria"),
        (lambda llm: llm("Hi", logits_processor=lambda *_: None), "must return 300 scores"),
        (lambda llm: llm.set_seed("lucky"), "seed"),
        (lambda llm: setattr(llm, "n_tokens", 1), "n_tokens"),
        (lambda llm: setattr(llm, "n_tokens", -1), "n_tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_bad_calls(llm, use, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        use(llm)


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "at least one message"),
        (iter([]), "at least one message"),
        ("Hi", "at least one message"),
        (5, "at least one message"),
        (HI[0], "at least one message"),
        (["Hi"], "dict with a 'role'"),
        ([{"content": "Hi"}], "dict with a 'role'"),
        ([{"role": "user"}], "needs 'content'"),
        ([{"role": "user", "content": 5}], "must be text"),
        ([{"role": "user", "content": ["Hi"]}], "must be a dict"),
        ([{"role": "user", "content": [{"type": "text"}]}], "needs 'text'"),
    ],
)
def test_bad_messages(llm, messages, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        llm.create_chat_completion(messages)


def test_a_part_that_is_neither_text_nor_a_picture_is_refused(llm):
    with pytest.raises(UnsupportedFeatureError, match="input_audio"):
        llm.create_chat_completion([{"role": "user", "content": [{"type": "input_audio"}]}])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("model_path", None),
        ("model_path", 5),
        ("n_ctx", -1),
        ("n_ctx", "long"),
        ("n_ctx", 2**40),
        ("n_threads", 1.5),
        ("n_threads", 10**6),
        ("rope_freq_base", "high"),
        ("rope_freq_base", -1.0),
        ("rope_freq_scale", math.nan),
        ("rope_scaling_type", 4),
        ("yarn_ext_factor", 1.5),
        ("yarn_attn_factor", math.inf),
        ("yarn_beta_fast", "fast"),
        ("yarn_orig_ctx", -1),
        ("type_k", "q8_0"),
        ("n_cpu_moe", -2),
        ("lora_path", 5),
        ("lora_scale", math.nan),
        ("kv_overrides", ["a=int:1"]),
        ("kv_overrides", {1: 1}),
        ("last_n_tokens_size", "all"),
        ("seed", "lucky"),
        ("temperature", "hot"),
        ("device", "tpu"),
        ("device", "cuda:x"),
        ("pooling_type", 9),
        ("attention_type", 2),
        ("chat_handler", "chatml"),
        ("chat_template_kwargs", "enable_thinking"),
        ("draft_model", 5),
        ("tokenizer", "gpt2"),
    ],
)
def test_a_bad_constructor_argument(tiny_path, name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        Llama(**{"model_path": tiny_path, "device": "cpu", name: value})


@pytest.mark.parametrize(("name", "value"), [("type_k", 2), ("type_v", 0), ("rpc_servers", "far")])
def test_a_feature_that_is_missing_is_refused_at_load(tiny_path, name, value):
    with pytest.raises(UnsupportedFeatureError, match=name):
        Llama(tiny_path, device="cpu", **{name: value})


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        ("create_completion", "suffix", 3),
        ("create_completion", "logprobs", -1),
        ("create_completion", "grammar", 'root ::= "a"'),
        ("create_completion", "mirostat_mode", 3),
        ("generate", "grammar", object()),
        ("generate", "mirostat_tau", math.inf),
        ("create_chat_completion", "grammar", {}),
        ("create_chat_completion", "chat_template_kwargs", [1]),
    ],
)
def test_a_bad_argument_for_a_feature(llm, method, name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        getattr(llm, method)(HI if "chat" in method else [1], **{name: value})


def test_an_unknown_keyword_warns_at_the_line_of_the_caller(tiny_path):
    with pytest.warns(ArgumentWarning, match=r"'embeddings'.*did you mean 'embedding'") as caught:
        Llama(tiny_path, device="cpu", embeddings=True)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("grammar", "pass it to each completion"),
        ("tools", "pass it to each completion"),
        ("lora_pth", "did you mean 'lora_path'"),
        ("temprature", "did you mean 'temperature'"),
        ("rope_base", "did you mean 'rope_freq_base'"),
        ("system_prompt", "first message"),
        ("n_predict", "pass max_tokens"),
    ],
)
def test_an_unknown_keyword_that_would_change_answers_is_refused(tiny_path, name, hint):
    with pytest.raises(InvalidArgumentError, match=f"no argument '{name}'.*{hint}"):
        Llama(tiny_path, device="cpu", **{name: 1})


def test_a_missing_sampler_is_refused_only_where_it_would_act(llm):
    with pytest.raises(UnsupportedFeatureError, match="tfs_z"):
        llm("Hi", tfs_z=0.5)
    with pytest.raises(UnsupportedFeatureError, match="penalize_nl"):
        llm.generate([1], penalize_nl=False, repeat_penalty=1.1)
    plain = next(llm.generate([1], temp=0))
    assert next(llm.generate([1], temp=0, tfs_z=0.5, penalize_nl=False)) == plain


def test_what_integrations_pass_is_taken_quietly(tiny_path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        llm = Llama(
            tiny_path, n_ctx=512, n_batch=8, seed=-1, n_parts=-1, f16_kv=True, mul_mat_q=True,
            lora_path=None, lora_base=None, use_mlock=True, n_threads=None, device=None,
            rope_freq_base=10000.0, rope_freq_scale=1.0, flash_attn=True, rpc_servers=None,
        )  # fmt: skip
        llm.create_chat_completion(HI, tools=[], tool_choice=None, stop=[], max_tokens=1)
    assert (caught, llm.n_batch) == ([], 8)


class TorchStyleDevice:
    def __str__(self):
        return "cuda:0"


@pytest.mark.parametrize("device", ["cuda", "cuda:1", TorchStyleDevice()], ids=str)
def test_a_required_gpu_is_an_error(tiny_path, device):
    with pytest.raises(
        DeviceError, match=r"A GPU is required, but .*(no NVIDIA driver|without CUDA)"
    ):
        Llama(tiny_path, device=device)


@pytest.mark.parametrize("layers", [-1, 10])
def test_a_wish_for_a_gpu_warns_and_runs_on_the_cpu(tiny_path, layers):
    with pytest.warns(DeviceWarning, match="on the CPU, because .*(no NVIDIA driver|without CUDA)"):
        llm = Llama(tiny_path, n_gpu_layers=layers)
    assert [device.device for device in llm.placement] == ["cpu"]
