"""A file without a template chats as its family's published template would have it."""

import functools
from typing import NamedTuple

import pytest
from chat_models import (
    BOS,
    EOS,
    FAMILIES,
    GOODS,
    HI,
    OSLO,
    TOOLS,
    calling,
    load,
    plan_of,
    prompt_of,
    render_in_transformers,
    result,
    saying,
    template_of,
    tool,
    user,
)
from random_chats import Chats

from support.shared_data import published_template, published_vocabulary
from surefoot import Llama
from surefoot.chat.dialect import Dialect
from surefoot.chat.templates.families import FAMILY_FORMATS
from surefoot.chat.tools.choice import ToolChoice
from surefoot.errors import ChatTemplateError, UnsupportedFeatureError

SYSTEM = {"role": "system", "content": "Be brief."}
COUNTS = [25, pytest.param(600, marks=pytest.mark.full)]


class Published(NamedTuple):
    template: str
    calls: bool = True
    parallel: bool = True
    system: bool = True
    needs_system: bool = False  # Or it would add one that names the model.


PUBLISHED = {
    "deepseek-r1": Published("deepseek-ai-DeepSeek-R1-Distill-Llama-8B", calls=False),
    "gemma-3": Published("google-gemma-2-2b-it", calls=False, system=False),
    "gemma-4": Published("google-gemma-4-31B-it"),
    "gpt-oss": Published("openai-gpt-oss-120b"),
    "granite-3": Published("ibm-granite-granite-3.3-2B-Instruct"),
    "granite-4": Published("ibm-granite-granite-4.1"),
    "llama-3.1": Published("meta-llama-Llama-3.1-8B-Instruct", parallel=False),
    "mistral-v3-tekken": Published("mistralai-Mistral-Nemo-Instruct-2407"),
    "mistral-v11": Published("Mistral-Small-3.2-24B-Instruct-2506", needs_system=True),
    "mistral-v13": Published("mistralai-Ministral-3-14B-Reasoning-2512", needs_system=True),
    "phi-3": Published("microsoft-Phi-3.5-mini-instruct", calls=False),
    "qwen-2.5": Published("Qwen-Qwen2.5-7B-Instruct"),
    "qwen-3": Published("Qwen-Qwen3-0.6B"),
    "qwen-3-coder": Published("Qwen3-Coder"),
    "qwen-3.5": Published("Qwen3.5-4B"),
    "smollm-3": Published("HuggingFaceTB-SmolLM3-3B", calls=False),
}
VARIABLES = [
    {},
    {"enable_thinking": False},
    {"enable_thinking": True, "reasoning_effort": "high", "date_string": "1 May 2025"},
]


def drawn(name, seed):
    published, chats = PUBLISHED[name], Chats(seed)
    options = {"calls": published.calls, "parallel": published.parallel, "system": published.system}
    messages = chats.messages(**options)
    if published.needs_system and messages[0]["role"] != "system":
        messages.insert(0, SYSTEM)
    if name == "mistral-v3-tekken" and messages[-1]["role"] != "user":  # It would lose that.
        messages = [message for message in messages if message["role"] != "system"]
    return messages, chats.tools(), VARIABLES[seed % len(VARIABLES)]


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("name", PUBLISHED)
def test_a_format_renders_as_the_published_template_does(name, count):
    source = published_template(PUBLISHED[name].template)
    ours = FAMILY_FORMATS[name](BOS, EOS)
    for seed in range(count):
        messages, tools, variables = drawn(name, seed)
        if name == "gpt-oss":  # Its template has other names, and a call in each message.
            messages = Dialect(ours).habits.applied(messages)
        given = [] if name == "qwen-3-coder" and not tools else tools
        expected = render_in_transformers(source, messages, tools=given, **variables)
        expected = expected.replace(EOS, ours.turn_end) if name == "deepseek-r1" else expected
        assert ours(messages=messages, tools=tools, **variables).prompt == expected, seed


# Formats whose templates are not at hand, as their makers describe them.
DESCRIBED = {
    "gemma-4-small": "<s><|turn>system\nS<turn|>\n<|turn>user\nQ<turn|>\n<|turn>model\nA<turn|>\n"
    "<|turn>user\nR<turn|>\n<|turn>model\n",
    "llama-3.0": "<s><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nQ<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\nA<|eot_id|>"
    "<|start_header_id|>user<|end_header_id|>\n\nR<|eot_id|>"
    "<|start_header_id|>assistant<|end_header_id|>\n\n",
    "mistral-v1": "<s>[INST] S\n\nQ [/INST] A</s>[INST] R [/INST]",
    "mistral-v3": "<s>[INST] Q[/INST] A</s>[INST] S\n\nR[/INST]",
    "mistral-v7": "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]Q[/INST]A</s>[INST]R[/INST]",
    "phi-4": "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|>Q<|im_end|>"
    "<|im_start|>assistant<|im_sep|>A<|im_end|><|im_start|>user<|im_sep|>R<|im_end|>"
    "<|im_start|>assistant<|im_sep|>",
    "phi-4-mini": "<|system|>S<|end|><|user|>Q<|end|><|assistant|>A<|end|><|user|>R<|end|>"
    "<|assistant|>",
}


@pytest.mark.parametrize("name", DESCRIBED)
def test_the_other_formats(name):
    said = zip(("system", "user", "assistant", "user"), "SQAR", strict=True)
    ours = FAMILY_FORMATS[name]("<s>", "</s>")
    fitted = Dialect(ours).fit([{"role": r, "content": text} for r, text in said], ToolChoice())
    assert ours(messages=fitted.messages).prompt == DESCRIBED[name]


# The markers of each kind of vocabulary, what else the file says, and the format that they show.
_MISTRAL = "[INST] [/INST] [TOOL_CALLS]"
_LLAMA3 = "<|start_header_id|> <|end_header_id|> <|eot_id|>"
_QWEN3 = "<tool_call> <think> </think>"
VOCABULARIES = [
    ("", {}, "chatml-plain"),
    ("<jupyter_script>", {}, "smollm-2"),
    ("<tool_call>", {}, "qwen-2.5"),
    (_QWEN3, {}, "qwen-3"),
    (_QWEN3, {"general.name": "Qwen3 Coder 30B A3B Instruct"}, "qwen-3-coder"),
    (f"{_QWEN3} <tts_pad>", {}, "qwen-3.5"),
    (f"{_LLAMA3} {_QWEN3} <|im_start|>", {}, "smollm-3"),
    (f"{_LLAMA3} <|im_start|>", {}, "chatml-plain"),
    (f"{_LLAMA3} <|python_tag|> <\uff5cUser\uff5c>", {}, "deepseek-r1"),
    (_LLAMA3, {}, "llama-3.0"),
    (f"{_LLAMA3} <|python_tag|>", {}, "llama-3.1"),
    ("<|turn> <turn|>", {}, "gemma-4"),
    ("<|turn> <turn|>", {"gemma4.embedding_length_per_layer_input": 256}, "gemma-4-small"),
    ("<start_of_turn> <end_of_turn>", {}, "gemma-3"),
    ("<|start|> <|channel|> <|message|> <|end|>", {}, "gpt-oss"),
    ("<|user|> <|end|>", {}, "phi-3"),
    ("<|user|> <|end|> <|tool|>", {}, "phi-4-mini"),
    ("<|im_sep|>", {}, "phi-4"),
    ("<|start_of_role|> <|tool_call|>", {}, "granite-3"),
    ("<|start_of_role|> <tool_call>", {}, "granite-4"),
    (_MISTRAL, {}, "mistral-v3-tekken"),
    (f"{_MISTRAL} [SYSTEM_PROMPT]", {}, "mistral-v7"),
    (f"{_MISTRAL} [SYSTEM_PROMPT] [ARGS]", {}, "mistral-v11"),
    (f"{_MISTRAL} [SYSTEM_PROMPT] [ARGS] [THINK]", {}, "mistral-v13"),
]


def untemplated(folder, control, user_defined="", metadata=None, *, chatml=False):
    """The tiny vocabulary's own ChatML stays only where it is asked for."""
    return load(folder, None, control, user_defined, metadata, chatml=chatml)


@pytest.mark.parametrize(("markers", "metadata", "expected"), VOCABULARIES)
def test_the_vocabulary_shows_the_format(tmp_path, markers, metadata, expected):
    chatml = expected.startswith(("chatml", "qwen", "smollm")) or expected == "phi-4"
    llm = untemplated(tmp_path, markers.replace("<|im_start|>", ""), "", metadata, chatml=chatml)
    assert llm.chat_format == expected
    conversation = [SYSTEM, user("One"), calling(OSLO), result("Sleet"), user("Two")]
    prompt = prompt_of(llm, conversation, tools=TOOLS)
    said = ("Be brief.", "One", "Oslo", "Sleet", "Two", "Get the weather")
    assert [text for text in said if text not in prompt] == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [("gemma-4", "gemma-4"), ("llama-bpe", "llama-3.0"), ("phi-3", "phi-3"), ("qwen2", "qwen-2")],
)
def test_published_vocabularies(name, expected):
    path = published_vocabulary(name)
    # Qwen 1.5's default system message lacks the full stop of Qwen 2's.
    messages = [SYSTEM] * (name == "qwen2") + [*HI, {"role": "assistant", "content": "Yes"}, *HI]
    with Llama(path, vocab_only=True, kv_overrides={"tokenizer.chat_template": ""}) as llm:
        assert llm.chat_format == expected
        ours = plan_of(llm, messages)
    with Llama(path, vocab_only=True) as llm:
        if "tokenizer.chat_template" in llm.metadata:
            assert ours.prompt == plan_of(llm, messages).prompt


def test_smollm2_as_its_own_template_has_it(smollm_f16):
    prompts = []
    for overrides in ({}, {"tokenizer.chat_template": ""}):
        with Llama(smollm_f16, vocab_only=True, kv_overrides=overrides) as llm:
            chats = (Chats(seed).messages(calls=False) for seed in range(20))
            prompts.append([plan_of(llm, messages).prompt for messages in chats])
    assert (prompts[1], llm.chat_format) == (prompts[0], "smollm-2")


def test_llama_2s_format_is_only_for_its_vocabulary():
    with Llama(published_vocabulary("llama-spm"), vocab_only=True) as llm:
        assert prompt_of(llm, HI).removeprefix("<s>").strip() == "[INST] Hi [/INST]"
        assert llm.chat_format is None  # Nothing says that it is no base model.
    with (
        Llama(published_vocabulary("gpt-2"), vocab_only=True) as llm,
        pytest.raises(ChatTemplateError, match=r"no chat template.* chat_format, from: .*llama-2"),
    ):
        plan_of(llm, HI)


@pytest.mark.parametrize(
    ("names", "is_base"),
    [
        ({"name": "Gemma 3 1b Pt"}, True),
        ({"name": "Gemma 2 2b", "basename": "gemma-2", "size_label": "2B"}, True),
        ({"name": "Gemma 2 2b It", "basename": "gemma-2", "size_label": "2B"}, False),
        ({}, False),
    ],
)
def test_a_base_model_chats_only_when_it_is_asked_to(tmp_path, names, is_base):
    metadata = {f"general.{key}": value for key, value in names.items()}
    llm = untemplated(tmp_path, "<start_of_turn> <end_of_turn>", "", metadata)
    assert llm.chat_format == (None if is_base else "gemma-3")
    assert prompt_of(llm, HI).endswith("Hi<end_of_turn>\n<start_of_turn>model\n")


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Gives a family's tiny model with its published template, and the same without."""

    @functools.cache
    def models(family):
        _, control, user_defined = FAMILIES[family]
        control += {"qwen3.5": " <tts_pad>", "smollm3": " <|start_header_id|>"}.get(family, "")
        chatml = family.startswith(("qwen", "smollm"))
        return [
            load(tmp_path_factory.mktemp("twin"), source, control, user_defined, chatml=chatml)
            for source in (template_of(family), None)
        ]

    return models


@pytest.mark.parametrize("family", FAMILIES)
def test_the_whole_plan_is_that_of_the_published_template(twins, family):
    published, ours = twins(family)
    for seed in range(8):
        chats = Chats(seed)
        messages = chats.messages(calls=True, system=family != "mistral")
        if family == "mistral":  # Its template has no place for what is said beside a call.
            messages = [
                each | {"content": ""} if "tool_calls" in each else each for each in messages
            ]
        options = {"tools": TOOLS, "tool_choice": ("auto", "required", "none")[seed % 3]}
        options["template_kwargs"] = VARIABLES[seed % 2]
        expected, plan = (plan_of(llm, messages, **options) for llm in (published, ours))
        for part in ("prompt", "grammar", "end_tokens", "shown_tokens"):
            assert getattr(plan, part) == getattr(expected, part), (seed, part)


@pytest.mark.parametrize(
    "family", ["qwen2.5", "qwen3", "qwen3.5", "llama3", "mistral", "gemma4", "gpt-oss"]
)
def test_what_a_format_writes_of_a_thought_and_a_call_is_read_back(twins, family):
    llm = twins(family)[1]
    thinks = family in ("qwen3", "qwen3.5", "gemma4", "gpt-oss")
    options = {"tools": TOOLS, "template_kwargs": {"enable_thinking": True}}
    turn = calling(GOODS, reasoning_content="I wonder.")
    before = prompt_of(llm, HI, **options)
    after = prompt_of(llm, [*HI, turn, result("Sent")], **options)
    assert after.startswith(before)
    reply = llm.create_chat_completion(
        HI,
        tools=TOOLS,
        chat_template_kwargs={"enable_thinking": True},
        logits_processor=saying(llm, after.removeprefix(before)),
    )["choices"][0]
    message = reply["message"]
    assert (reply["finish_reason"], message["content"]) == ("tool_calls", None)
    assert message.get("reasoning_content") == ("I wonder." if thinks else None)
    message["tool_calls"][0]["id"] = turn["tool_calls"][0]["id"]
    assert prompt_of(llm, [*HI, message, result("Sent")], **options) == after


def test_where_a_published_template_loses_something_its_format_does_not(twins):
    ticket = tool("file", "File a ticket", description={"type": "string", "description": "Woe"})
    assert "Woe" in prompt_of(twins("gemma4")[1], HI, tools=[ticket])
    assert "Be brief." in prompt_of(twins("gpt-oss")[1], [*HI, SYSTEM, *HI])
    assert "Be brief." in prompt_of(twins("mistral")[1], [SYSTEM, *HI, calling(OSLO), result("")])


def test_what_a_format_has_no_place_for_is_refused(twins):
    llm = twins("gemma4")[1]
    with pytest.raises(ChatTemplateError, match="role 'narrator'"):
        plan_of(llm, [{"role": "narrator", "content": "Later"}])
    with pytest.raises(UnsupportedFeatureError, match="'documents'"):
        plan_of(llm, HI, template_kwargs={"documents": [{"text": "A"}]})
    with pytest.raises(UnsupportedFeatureError, match="'thinking'"):
        FAMILY_FORMATS["granite-3"](BOS, EOS)(messages=HI, thinking=True)
