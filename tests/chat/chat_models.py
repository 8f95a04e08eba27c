"""Tiny models that have the markers of published ones, and what the chat tests say to them."""

import dataclasses
import functools
import json
from typing import NamedTuple

import tokenizers
import transformers

from support.shared_data import published_template
from support.tiny_gguf import SMALL, TURN_START, TinyModel
from surefoot import Llama
from surefoot.chat.dialect import Dialect
from surefoot.chat.parsing.deltas import CallArguments, CallStart, Content, Reasoning
from surefoot.chat.templates.formatters import TemplateFormatter
from surefoot.chat.tools.choice import choose_tools

BOS, EOS = "<|endoftext|>", "<|im_end|>"
_CONTROL, _USER_DEFINED = 3, 4


class Family(NamedTuple):
    template: str
    control: str = ""
    user_defined: str = ""


_QWEN = "<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>"
FAMILIES = {
    "qwen2.5": Family("Qwen-Qwen2.5-7B-Instruct", "", "<tool_call> </tool_call>"),
    "qwen3": Family("Qwen-Qwen3-0.6B", "", _QWEN),
    "qwen3.5": Family("Qwen3.5-4B", "", _QWEN),
    "llama3": Family(
        "meta-llama-Llama-3.1-8B-Instruct",
        "<|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|> <|python_tag|>",
    ),
    "mistral": Family(
        "mistralai-Mistral-Nemo-Instruct-2407",
        "[INST] [/INST] [TOOL_CALLS] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] "
        "[/TOOL_RESULTS]",
    ),
    "gemma4": Family(
        "google-gemma-4-31B-it",
        "<|turn> <turn|> <|think|> <|tool> <tool|>",
        '<|channel> <channel|> <|tool_call> <tool_call|> <|tool_response> <tool_response|> <|"|>',
    ),
    "gpt-oss": Family(
        "openai-gpt-oss-120b",
        "<|start|> <|end|> <|message|> <|channel|> <|constrain|> <|call|> <|return|>",
    ),
    "smollm3": Family("HuggingFaceTB-SmolLM3-3B", "", _QWEN),
    "gemma2": Family("google-gemma-2-2b-it", "<start_of_turn> <end_of_turn>"),
    "phi3.5": Family(
        "microsoft-Phi-3.5-mini-instruct", "<|system|> <|user|> <|assistant|> <|end|>"
    ),
}
WITH_TOOLS = list(FAMILIES)[:7]


def template_of(family):
    return published_template(FAMILIES[family].template)


@functools.cache
def syntax_of(family):
    """With tools."""
    is_newer = family == "mistral3.2"
    source = (
        published_template("Mistral-Small-3.2-24B-Instruct-2506")
        if is_newer
        else template_of(family)
    )
    tools = choose_tools(TOOLS, "auto", None, None, parallel=True)
    return Dialect(TemplateFormatter(source, EOS, BOS)).fit(HI, tools).syntax


def write_model(path, template, control="", user_defined="", metadata=None, *, chatml=True):
    types = dict.fromkeys(control.split(), _CONTROL)
    types |= dict.fromkeys(user_defined.split(), _USER_DEFINED)
    shape = dataclasses.replace(SMALL, vocab_size=330, context_length=8192)
    model = TinyModel("F32", shape, metadata={"tokenizer.chat_template": template})
    if not chatml:
        model.metadata["tokenizer.ggml.tokens"][TURN_START] = "<|unused|>"
    if types:
        model.metadata["tokenizer.ggml.tokens"][-len(types) :] = types
        model.metadata["tokenizer.ggml.token_type"][-len(types) :] = types.values()
        del model.metadata["tokenizer.ggml.merges"][-len(types) :]
    model.metadata |= metadata or {}
    return model.write(path)


def load(folder, template, control="", user_defined="", metadata=None, *, chatml=True, **options):
    path = folder / "model.gguf"
    write_model(path, template, control, user_defined, metadata, chatml=chatml)
    return Llama(path, device="cpu", n_threads=1, **options)


def plan_of(llm, messages, **options):
    return llm.core_model.prompter.plan(messages, chat_format=llm.chat_format, **options)


def text_of(llm, tokens):
    return llm.detokenize(tokens, special=True).decode()


def prompt_of(llm, messages, **options):
    return text_of(llm, plan_of(llm, messages, **options).prompt)


def render_in_transformers(source, messages, **options):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=BOS, eos_token=EOS
    )
    options.setdefault("add_generation_prompt", True)
    return tokenizer.apply_chat_template(messages, chat_template=source, tokenize=False, **options)


class Parsed(NamedTuple):
    content: str = ""
    reasoning: str = ""
    calls: tuple = ()  # Of names and the text of arguments.

    @property
    def loaded_calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.calls]


def parse(parser, pieces):
    deltas = [delta for piece in pieces for delta in parser.feed(piece)] + parser.finish()
    texts = {Content: "", Reasoning: ""}
    calls = []
    for delta in deltas:
        if isinstance(delta, CallStart):
            assert delta.index == len(calls)
            calls.append([delta.name, ""])
        elif isinstance(delta, CallArguments):
            assert delta.index == len(calls) - 1
            calls[-1][1] += delta.text
        else:
            assert delta.text
            texts[type(delta)] += delta.text
    return Parsed(texts[Content], texts[Reasoning], tuple(map(tuple, calls)))


def tool(name, description, required=(), /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def user(content):
    return {"role": "user", "content": content}


def calling(*calls, encoded=False, **more):
    """An assistant's turn. OpenAI's API has the arguments `encoded`, and transformers' has not."""
    tool_calls = [
        {
            "id": f"call0000{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(values) if encoded else values},
        }
        for index, (name, values) in enumerate(calls)
    ]
    return {
        "role": "assistant",
        "content": None if encoded else "",
        "tool_calls": tool_calls,
    } | more


def result(content, index=0):
    return {"role": "tool", "content": content, "tool_call_id": f"call0000{index}"}


STRING = {"type": "string"}
WEATHER = tool(
    "weather", "Get the weather", ["city"], city=STRING, days={"type": "integer", "maximum": 9}
)
CLOCK = tool("clock", "Get the time")
# Its keys are in order, since Gemma's template sorts them and the others do not.
ORDER = tool(
    "order",
    "Order goods",
    ["code", "items"],
    code=STRING,
    gift={"type": "boolean"},
    items={
        "type": "array",
        "minItems": 1,
        "maxItems": 2,
        "items": {
            "type": "object",
            "properties": {"name": STRING, "price": {"type": "number"}},
            "required": ["name"],
        },
    },
    limit={"type": ["integer", "null"]},
    speed={"type": "string", "enum": ["slow", "fast"]},
)
TOOLS = [WEATHER, CLOCK, ORDER]

OSLO = ("weather", {"city": "Oslo", "days": 2})
NOW = ("clock", {})
GOODS = (
    "order",
    {
        "code": "42",
        "gift": True,
        "items": [{"name": ' a "b" {é}, \\ <i>\n', "price": -1.5}, {"name": ""}],
        "limit": None,
        "speed": "fast",
    },
)
HI = [user("Hi")]


def saying(llm, text):
    """A logits processor under which the model writes the text, if it may, and ends its turn."""
    tokens = iter(llm.tokenize(text, add_bos=False, special=True))

    def process(_, scores):
        scores[next(tokens, llm.token_eos())] += 1000
        return scores

    return process
