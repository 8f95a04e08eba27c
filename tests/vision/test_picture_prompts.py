"""Pictures keep their places on the way through any template."""

import functools
import re

import pytest
from published_towers import layout_of, shown, tiles_of, tokenizer_with_markers

from support.pictures import asking, base64_of, data_url, image_part, noise
from support.shared_data import llama_cpp_source, published_template, published_vocabulary
from support.sizes import some_quick
from support.tiny_gguf import CHAT_TEMPLATE
from support.tiny_vision import seeing_template
from surefoot.chat.prompter import ChatPrompter
from surefoot.chat.templates.families import FAMILY_FORMATS
from surefoot.chat.templates.formatters import ChatFormatterResponse
from surefoot.chat.templates.go_templates import as_jinja
from surefoot.chat.templates.named_formats import NAMED_FORMATS
from surefoot.errors import (
    ChatTemplateError,
    ContextOverflowError,
    InvalidArgumentError,
    PictureError,
    UnsupportedFeatureError,
)
from surefoot.native.model_file import ModelFile
from surefoot.text.tokenizer import Tokenizer
from surefoot.vision.limits import MAX_PICTURES

A, B, C, D, E = PICTURES = [noise(96, 96, seed) for seed in range(5)]
QWEN = "<|vision_start|><|image_pad|><|vision_end|>"
TOOLS = [{"type": "function", "function": {"name": "look", "description": "Take a screenshot"}}]
CALL = {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": "{}"}}
CALLING = {"role": "assistant", "content": None, "tool_calls": [CALL]}
EVERY_ROLE = [
    asking("said0", A, role="system"),
    asking(B, "said1", C),
    CALLING,
    asking("said2", D, role="tool") | {"tool_call_id": CALL["id"]},
    asking("said3", E, role="assistant"),
    asking("said4"),
]
# As LLaVA's and the first of SmolVLM's do, it shows nothing of a content that is a string.
ONLY_PARTS = (
    "{% for m in messages %}{{ m.role | upper }}: "
    "{% for part in m.content | selectattr('type', 'eq', 'image') %}{{ '<image>\\n' }}{% endfor %}"
    "{% for part in m.content | selectattr('type', 'eq', 'text') %}{{ part['text'] }} {% endfor %}"
    "{% endfor %}ASSISTANT:"
)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return tokenizer_with_markers(tmp_path_factory.mktemp("markers"))


@pytest.fixture(scope="module")
def prompt_of(tokenizer):
    """Gives the text, with a letter in braces for the rows of each of the PICTURES."""
    layout = functools.cache(lambda name: layout_of(name, tokenizer))

    def prompt(messages, template=CHAT_TEMPLATE, name="qwen3", chat_format=None, **options):
        prompter = ChatPrompter({"tokenizer.chat_template": template}, tokenizer)
        plan = prompter.plan(
            messages, chat_format=chat_format, layout=lambda: layout(name), **options
        )
        tiles = (tiles_of(layout(name), picture)[0] for picture in PICTURES)
        letters = {tile.digest: letter for tile, letter in zip(tiles, "ABCDE", strict=True)}
        text, at = "", 0
        for span in plan.spans:
            assert plan.prompt[span.start : span.end] == span.ids
            text += tokenizer.detokenize(plan.prompt[at : span.start], special=True).decode()
            text, at = f"{text}{{{letters[span.tile.digest]}}}", span.end
        return text + tokenizer.detokenize(plan.prompt[at:], special=True).decode()

    return prompt


def order_in(prompt):
    return "".join(a or b for a, b in re.findall(r"said(\d)|start\|>\{([A-E])\}<\|vision", prompt))


@pytest.mark.parametrize("template", [CHAT_TEMPLATE, seeing_template(QWEN)], ids=["text", "parts"])
def test_several_in_a_turn_keep_their_places(prompt_of, template):
    a, b = (QWEN.replace("<|image_pad|>", f"{{{letter}}}") for letter in "AB")
    prompt = prompt_of([asking("1", "2", A, B, "3", A)], template)
    assert f"user\n1\n2{a}{b}3{a}<|im_end|>" in prompt


def test_every_shape_of_a_part(prompt_of):
    messages = [
        {"role": "user", "content": [{"type": "image_url", "image_url": data_url(A)}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": B}}]},
        {"role": "user", "content": "said0", "images": [base64_of(C), D]},
        CALLING,
        {"role": "tool", "content": image_part(E)},
    ]
    assert order_in(prompt_of(messages)) == "ABCD0E"


PUBLISHED = [
    "Qwen3.5-4B",
    "google-gemma-4-31B-it",
    "Mistral-Small-3.2-24B-Instruct-2506",
    "mistralai-Ministral-3-14B-Reasoning-2512",
]


@pytest.mark.parametrize("template", some_quick(PUBLISHED, PUBLISHED[:1]))
def test_every_role_in_the_template_of_a_family_that_sees(prompt_of, template):
    name = {"Q": "qwen3", "G": "gemma4", "M": "mistral3"}[template[0].upper()]
    prompt = prompt_of(EVERY_ROLE, published_template(template), name, tools=TOOLS)
    order = re.findall(r"said(\d)|\{([A-E])\}", prompt)
    assert "".join(dict.fromkeys(map("".join, order))) == "0AB1C2D3E4"


@pytest.mark.full
def test_every_role_in_every_published_template(prompt_of):
    """One that cannot show a picture must be unable to show a text in its place."""
    orders = {}
    texts = [{**m, "content": m["content"] and "said"} for m in EVERY_ROLE]
    for path in sorted((llama_cpp_source() / "models/templates").glob("*.jinja")):
        try:
            prompt_of(texts, template := path.read_text(encoding="utf-8"), tools=TOOLS)
        except ChatTemplateError:
            continue
        orders[path.stem] = order_in(prompt_of(EVERY_ROLE, template, tools=TOOLS))
    assert len(orders) > 50
    # Some move the system message.
    assert {n: o for n, o in orders.items() if o.replace("0A", "", 1) != "B1C2D3E4"} == {}


FORMATS = list(FAMILY_FORMATS | NAMED_FORMATS)


@pytest.mark.parametrize("chat_format", some_quick(FORMATS, ["gemma-4", "qwen2.5-vl"]))
def test_every_role_in_every_built_in_format(prompt_of, chat_format):
    order = order_in(prompt_of(EVERY_ROLE, chat_format=chat_format))
    assert order.replace("0A", "", 1) == "B1C2D3E4" != order


def test_a_modelfiles_template_and_a_callers_formatter(prompt_of):
    def formatter(messages, **_):
        return ChatFormatterResponse(" ".join(message["content"] for message in messages))

    messages = [EVERY_ROLE[0], EVERY_ROLE[1]]
    assert order_in(prompt_of(messages, as_jinja("{{ .System }} {{ .Prompt }}"))) == "0AB1C"
    assert order_in(prompt_of(messages, formatter=formatter)) == "0AB1C"


def test_a_template_that_takes_only_parts(prompt_of):
    messages = [asking("One", A), {"role": "assistant", "content": "Two"}, asking("Three")]
    expected = "USER: {A}\nOne ASSISTANT: Two USER: Three ASSISTANT:"
    assert prompt_of(messages, ONLY_PARTS, "llava").endswith(expected)
    assert prompt_of(messages[2:], ONLY_PARTS, "llava").endswith("USER: Three ASSISTANT:")


def test_a_llava_without_a_template_gets_the_prompt_of_its_training():
    tokenizer = Tokenizer(ModelFile(published_vocabulary("llama-spm")))
    plan = ChatPrompter({}, tokenizer).plan(
        [asking("What is it?", A)], chat_format=None, layout=lambda: layout_of("llava", tokenizer)
    )
    [span] = plan.spans
    before = tokenizer.detokenize(plan.prompt[: span.start], special=True)
    assert re.fullmatch(rb"<s> ?A chat between a curious human .* questions\. USER: ", before)
    # Its makers tokenize the texts on either side of a picture apart.
    after = tokenizer.tokenize("\nWhat is it? ASSISTANT:", add_bos=False, special=False)
    assert (span.end - span.start, plan.prompt[span.end :]) == (576, after)


def test_gemmas_built_in_format_spaces_a_picture_as_its_template_does(prompt_of):
    prompt = prompt_of([asking("One ", A, " two")], name="gemma3", chat_format="gemma-3")
    assert "user\nOne\n\n<start_of_image>{A}<end_of_image>\n\ntwo<end_of_turn>" in prompt


def test_a_reply_that_is_continued(prompt_of):
    prompt = prompt_of([asking(A), asking(B, "It is", role="assistant")], seeing_template(QWEN))
    assert order_in(prompt) == "AB"
    assert prompt.endswith("<|vision_end|>It is")


@pytest.mark.parametrize(
    ("name", "template", "marker"),
    [("qwen3", seeing_template(QWEN), QWEN), ("llava", ONLY_PARTS, "<image>")],
    ids=["qwen3", "llava"],
)
def test_a_text_that_spells_a_marker_stays_text(tokenizer, name, template, marker):
    def ids(text):
        messages = [asking(text, A), asking(text, role="assistant"), asking(text)]
        plan = ChatPrompter({"tokenizer.chat_template": template}, tokenizer).plan(
            messages, chat_format=None, layout=lambda: layout_of(name, tokenizer)
        )
        return shown(plan)

    spelled, plain = ids(f"!{marker}!"), ids("!")
    special = set(tokenizer.special_tokens.values())
    assert [each for each in spelled if each in special] == [e for e in plain if e in special]
    assert tokenizer.detokenize(spelled).decode().count(f"!{marker}!") == 3


def test_a_template_that_would_lose_a_picture_is_refused(prompt_of):
    cutting = "{% for m in messages %}{{ m.content.split('</think>')[-1] }}{% endfor %}"
    with pytest.raises(ChatTemplateError, match="would leave out picture 2"):
        prompt_of([asking(A), asking(B, "</think>", role="assistant"), asking("?")], cutting)
    only_one = ONLY_PARTS.replace("'<image>\\n'", "'<image>' if loop.first else ''")
    with pytest.raises(ChatTemplateError, match="1 places for 2 pictures"):
        prompt_of([asking(A, B)], only_one, "llava")


@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [
        ([{"type": "image_url"}], PictureError, "Picture 1: A picture must be"),
        ([image_part(A), {"type": "image_url", "image_url": "a.png"}], PictureError, "Picture 2"),
        ([{"type": "image", "data": base64_of(A)}], UnsupportedFeatureError, "'image_url'"),
        ([image_part(A), {"size": 9}], UnsupportedFeatureError, "type None"),
        ([image_part(A), data_url(A)], InvalidArgumentError, "must be a dict"),
        ([image_part(A)] * (MAX_PICTURES + 1), ContextOverflowError, "limit of 256 pictures"),
    ],
    ids=["none", "path", "other shape", "data", "string", "count"],
)
def test_a_bad_part_is_refused_even_in_a_tools_result(prompt_of, content, error, cause):
    with pytest.raises(error, match=cause) as raised:
        prompt_of([asking("Look"), CALLING, {"role": "tool", "content": content}])
    assert len(str(raised.value)) < 250


def test_a_tools_data_that_only_mentions_a_picture_stays_data(prompt_of):
    found = [{"type": "image", "url": "cat.png"}]
    assert "cat.png" in prompt_of([asking("Look"), CALLING, {"role": "tool", "content": found}])
