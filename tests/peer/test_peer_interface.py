"""The same program, run on our `Llama` and on llama-cpp-python's, gives the same results."""

import pytest

from support.hf_models import make_llama_folder
from support.numpy_llama import mean_kl
from support.peer import in_peer
from support.texts import PROSE, VARIED
from surefoot import Llama
from surefoot.model.options.defaults import USUAL
from surefoot.store import convert_model

pytestmark = pytest.mark.full

METHODS = [
    "__init__", "__call__", "create_completion", "create_chat_completion", "generate", "eval",
    "reset", "set_seed", "tokenize", "detokenize", "from_pretrained", "close",
    "n_ctx", "n_embd", "n_vocab", "token_bos", "token_eos", "token_nl",
    "sample", "embed", "create_embedding", "create_chat_completion_openai_v1", "save_state",
    "load_state", "set_cache", "tokenizer", "pooling_type", "logits_to_logprobs",
    "longest_token_prefix",
]  # fmt: skip
# These are keyword-only, so that no existing call can change its meaning.
OUR_OWN_KEYWORDS = {
    "__init__": {"device", "on_device_error", "n_cpu_moe", "chat_template_kwargs"}
    | {"lora_adapters", "lora_scales", "speculate"}
    | {"mmproj", "vision", "mmproj_offload", "image_min_tokens", "image_max_tokens"},
    "create_chat_completion": {"chat_template_kwargs", "parallel_tool_calls", "lora"},
    **{method: {"lora"} for method in ("__call__", "create_completion")},
    "embed": {"lora", "prompt_name"},
    "from_pretrained": {"revision", "weight_format"},
}
# None leaves each of these to the model's file.
SAMPLING = dict.fromkeys([*USUAL, "temp", "max_tokens", "stop"])
OUR_OWN_DEFAULTS = {
    "__init__": {"n_gpu_layers": None, "n_ctx": 0, "verbose": False, "last_n_tokens_size": None},
    **dict.fromkeys(["__call__", "create_completion", "create_chat_completion"], SAMPLING),
    **dict.fromkeys(["generate", "sample"], SAMPLING),
    "from_pretrained": {"filename": None},
    "embed": {"truncate": None},
}


def signatures(Llama, methods):
    import inspect

    return {
        method: [
            (parameter.name, parameter.kind.name, repr(parameter.default))
            for parameter in inspect.signature(getattr(Llama, method)).parameters.values()
        ]
        for method in methods
    }


def results(Llama, path):
    llm = Llama(path, n_ctx=256, n_gpu_layers=0, verbose=False)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    calls = {
        "length": lambda **o: llm("One, two, three,", max_tokens=5, **o),
        "stop string": lambda **o: llm("One, two, three,", max_tokens=20, stop=[" six"], **o),
        "ids": lambda **o: llm(llm.tokenize(b"One, two, three,"), max_tokens=3, model="m", **o),
        "chat": lambda **o: llm.create_chat_completion(chat, max_tokens=40, **o),
        "cut chat": lambda **o: llm.create_chat_completion(chat, max_tokens=3, **o),
    }
    replies = {"echo": [llm("One, two, three,", max_tokens=2, echo=True, temperature=0)]}
    evaluated = {}
    for name, call in calls.items():
        replies[name] = [call(temperature=0)]
        evaluated[name] = [int(token) for token in llm.eval_tokens]
        replies[f"{name}, streamed"] = list(call(temperature=0, stream=True))
    # The peer sends one more chunk at a stop string, which says nothing.
    blank = [{"text": "", "index": 0, "logprobs": None, "finish_reason": None}]
    for chunks in replies.values():
        chunks[:] = [chunk for chunk in chunks if chunk["choices"] != blank]
        for chunk in chunks:
            chunk.update(id=chunk["id"].split("-")[0], created=type(chunk["created"]).__name__)
    facts = [
        llm.n_ctx(),
        llm.n_embd(),
        llm.n_vocab(),
        llm.token_bos(),
        llm.token_eos(),
        llm.token_nl(),
    ]
    return replies | {"evaluated": evaluated, "facts": facts, "metadata": llm.metadata}


def tokens_and_logits(Llama, path, texts, prose):
    llm = Llama(path, n_ctx=256, n_gpu_layers=0, verbose=False, logits_all=True)
    tokens = [llm.tokenize(t.encode(), special=special) for t in texts for special in (False, True)]
    pieces = [llm.detokenize(ids, special=special) for ids in tokens for special in (False, True)]
    llm.eval(llm.tokenize(prose.encode())[:200])
    return tokens, pieces, llm.scores[: llm.n_tokens]


def greedy_texts(Llama, path, settings):
    llm = Llama(path, n_ctx=256, n_gpu_layers=0, verbose=False, last_n_tokens_size=16)
    prompt = "The cat sat on the mat. The cat sat on the mat. The cat"
    replies = [llm(prompt, temperature=0, max_tokens=32, **each) for each in settings]
    return [reply["choices"][0]["text"] for reply in replies]


def test_signatures():
    theirs = in_peer(signatures, METHODS)
    for method, parameters in signatures(Llama, METHODS).items():
        added, changed = OUR_OWN_KEYWORDS.get(method, ()), OUR_OWN_DEFAULTS.get(method, {})
        assert all(kind == "KEYWORD_ONLY" for name, kind, _ in parameters if name in added)
        assert [parameter for parameter in parameters if parameter[0] not in added] == [
            (name, kind, repr(changed[name]) if name in changed else default)
            for name, kind, default in theirs[method]
        ], method


def test_results(smollm_f16):
    theirs = in_peer(results, str(smollm_f16))
    ours = results(Llama, str(smollm_f16))
    for name, expected in theirs.items():
        assert ours[name] == expected, name


@pytest.mark.parametrize("weight_format", ["f16", "q8_0"])
@pytest.mark.parametrize("tokenizer", ["bpe", "spm"])
def test_the_peer_runs_our_conversions(tmp_path, tokenizer, weight_format):
    folder = make_llama_folder(tmp_path / "tiny", tokenizer=tokenizer, attention_bias=True)
    path = convert_model(folder, tmp_path / "m.gguf", weight_format=weight_format, progress=False)
    arguments = (str(path), [*VARIED, "<|im_start|>user\nHi <|im_end|> there"], PROSE)
    their_tokens, their_pieces, their_logits = in_peer(tokens_and_logits, *arguments)
    tokens, pieces, logits = tokens_and_logits(Llama, *arguments)
    assert tokens == their_tokens
    assert pieces == their_pieces
    assert mean_kl(their_logits, logits) < 1e-3


def test_greedy_text_with_penalties(smollm_f16):
    settings = [
        {},
        {"repeat_penalty": 1.5},
        {"frequency_penalty": 2.0},
        {"presence_penalty": 5.0},
        {"repeat_penalty": 1.2, "frequency_penalty": 0.7, "presence_penalty": 0.7},
    ]
    theirs = in_peer(greedy_texts, str(smollm_f16), settings)
    assert greedy_texts(Llama, str(smollm_f16), settings) == theirs
    assert theirs[0] not in theirs[1:], "A penalty changed nothing, so it was not tested"
