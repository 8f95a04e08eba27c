"""Pictures through `Llama` and `AsyncLlama`, with and without llama-cpp-python's handlers."""

import asyncio
import functools
import io
import pickle
import subprocess
import sys

import pytest
from PIL import Image

from support.hub_server import stand_in_hub
from support.pictures import asking, base64_of, data_url, encoded, noise
from support.tiny_vision import write_seeing_model
from surefoot import AsyncLlama, Llama, llama_chat_format
from surefoot.errors import (
    InvalidArgumentError,
    ModelError,
    ModelNotFoundError,
    PictureError,
    UnsupportedFeatureError,
)
from surefoot.llama_chat_format import (
    Gemma4ChatHandler,
    Llava15ChatHandler,
    MTMDChatHandler,
    Qwen25VLChatHandler,
)

PICTURE = noise(64, 48)
URL = data_url(PICTURE)
ASK = {"max_tokens": 3, "temperature": 0, "logprobs": True}
PLAIN = {"device": "cpu", "n_threads": 1}


def about(source):
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": source}}]
    return [{"role": "user", "content": parts}]


def answer(llm, source=URL):
    return llm.create_chat_completion(about(source), **ASK)["choices"]


def prompt_of(llm, messages):
    """With one row's token for each picture."""
    llm.create_chat_completion(messages, max_tokens=1)
    text = llm.detokenize(llm.eval_tokens, special=True).decode(errors="replace")
    return text.replace("<image>" * 16, "<image>").replace("<|image_pad|>" * 12, "<image>")


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Gives a model's path, and its projector's in a folder where it is not found by itself."""

    @functools.cache
    def write(family):
        model, projector = write_seeing_model(tmp_path_factory.mktemp(family), family)
        return model, projector.rename(tmp_path_factory.mktemp("apart") / projector.name)

    return write


@pytest.fixture(scope="module")
def seer(pair):
    model, projector = pair("qwen3vl")
    with Llama(model, mmproj=projector, **PLAIN) as llm:
        yield llm


@pytest.fixture
def file(tmp_path):
    PICTURE.save(path := tmp_path / "picture.png")
    return path


def test_every_source_gives_the_same_answer(seer, file):
    expected = answer(seer)
    for source in (file, str(file), file.as_uri(), encoded(PICTURE), base64_of(PICTURE), PICTURE):
        assert answer(seer, source) == expected
    for source in (io.BytesIO(encoded(PICTURE)), base64_of(PICTURE).encode()):
        assert answer(seer, source) == expected
    assert answer(seer, noise(64, 48, seed=1)) != expected


@pytest.mark.parametrize(
    "message",
    [
        {"content": "What?", "image": URL},
        {"content": "What?", "image_url": {"url": URL}},
        {"content": [{"type": "text", "text": "What?", "image_url": {"url": URL}}]},
    ],
)
def test_a_misplaced_picture_is_not_left_out(seer, message):
    with pytest.raises(InvalidArgumentError, match="cannot hold a picture in 'image"):
        seer.create_chat_completion([{"role": "user", **message}])


def test_an_image_that_was_closed_unread_says_so(seer, file):
    with Image.open(file) as image:
        pass
    with pytest.raises(PictureError, match="closed unread"):
        answer(seer, image)


def test_a_file_that_has_changed_is_seen_afresh(seer, file):
    before = answer(seer, file)
    noise(64, 48, seed=1).save(file)
    assert before != answer(seer, file) == answer(seer, noise(64, 48, seed=1))


def test_every_method_that_takes_messages_opens_paths(seer, file):
    expected, messages = answer(seer), about(file)
    assert [each["choices"] for each in seer.batch([messages] * 2, **ASK)] == [expected] * 2
    scores = seer.score(messages, ["a", "b"])
    assert scores == seer.score(about(URL), ["a", "b"]) != seer.score(about(noise()), ["a", "b"])
    assert isinstance(seer.parse(messages, bool), bool)

    async def both():
        llm = AsyncLlama(seer)
        reply = await llm.create_chat_completion(messages, **ASK)
        return reply["choices"], await llm.score(messages, ["a", "b"])

    assert asyncio.run(both()) == (expected, scores)
    assert messages == about(file)


def test_a_batch_holds_only_some_of_its_pictures_at_a_time(seer, monkeypatch):
    monkeypatch.setattr("surefoot.compat.batches._MOST_PICTURE_BYTES", 2.5 * 3 * 64 * 48)
    sources = [noise(64, 48, seed) for seed in (0, 0, 0, 1, 2, 3, 4)]
    drawn, drawn_before = [], []

    def prompts():
        for source in [*sources, b"no picture"]:
            drawn_before.append(len(drawn))
            yield about(source)

    def note(tokens, logits):
        drawn.append(len(tokens))
        return logits

    ask = ASK | {"max_tokens": 1, "logits_processor": note}
    *replies, error = seer.batch(prompts(), return_exceptions=True, **ask)
    assert drawn_before == [0] * 5 + [5] * 3
    assert isinstance(error, PictureError)
    alone = [seer.create_chat_completion(about(source), **ask) for source in sources]
    assert [each["choices"] for each in replies] == [each["choices"] for each in alone]


def test_an_error_names_the_file(seer, file):
    with pytest.raises(PictureError, match=r"Picture 1: Cannot read .*other\.png"):
        answer(seer, file.with_name("other.png"))
    file.write_bytes(file.read_bytes()[:-99])
    with pytest.raises(PictureError, match=r"picture\.png'\): The picture is damaged"):
        answer(seer, file)


def test_a_model_that_cannot_see_opens_nothing(llm, seer, tmp_path):
    assert (llm.can_see, seer.can_see) == (False, True)
    with pytest.raises(UnsupportedFeatureError, match="cannot see"):
        answer(llm, tmp_path / "missing.png")


def test_the_keywords_bound_a_picture(pair, seer):
    def rows(**options):
        with Llama(pair("qwen3vl")[0], mmproj=pair("qwen3vl")[1], **PLAIN, **options) as llm:
            return (
                prompt_of(llm, [asking(noise(128, 128))])
                .replace("<image>", 12 * "_pad")
                .count("_pad")
            )

    assert [rows(), rows(image_max_tokens=16), rows(image_min_tokens=100)] == [64, 16, 100]


def test_a_pickle_keeps_its_projector(pair, seer, monkeypatch):
    model, projector = pair("qwen3vl")
    monkeypatch.chdir(projector.parent)
    ways = [{"mmproj": projector.name}, {"chat_handler": MTMDChatHandler(projector.name)}]
    pickles = [pickle.dumps(Llama(model, **way, **PLAIN)) for way in ways]
    monkeypatch.chdir(model.parent)
    assert [answer(pickle.loads(each)) for each in pickles] == [answer(seer)] * 2


def test_a_chat_in_text_imports_no_pillow(pair):
    program = (
        "import sys, surefoot\n"
        "llm = surefoot.Llama(sys.argv[1], mmproj=sys.argv[2], device='cpu')\n"
        "llm.create_chat_completion([{'role': 'user', 'content': 'Hi'}], max_tokens=1)\n"
        "assert llm.can_see and 'PIL' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, *pair("qwen3vl")], check=True, timeout=120)


INTERRUPTED_IMPORT = """
import _thread, sys, surefoot
model, projector, url, module = sys.argv[1:]
llm = surefoot.Llama(model, mmproj=projector, device="cpu")
messages = [{"role": "user", "content": "What?", "images": [url]}]

class Interrupter:
    def find_spec(self, name, *rest):
        if name == module:
            sys.meta_path[0] = Passive()
            _thread.interrupt_main()

class Passive:
    def find_spec(self, *arguments): ...

sys.meta_path.insert(0, Interrupter())
try:
    llm.create_chat_completion(messages, max_tokens=1)
except KeyboardInterrupt:
    print(llm.create_chat_completion(messages, max_tokens=1)["object"])
"""


@pytest.mark.full
@pytest.mark.parametrize("module", ["jinja2.runtime", "PIL.ImageMode"])
def test_ctrl_c_while_a_package_is_imported_leaves_it_whole(pair, module):
    command = [sys.executable, "-c", INTERRUPTED_IMPORT, *pair("qwen3vl"), URL, module]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.stdout == "chat.completion\n", finished.stderr


@pytest.mark.parametrize("kind", [MTMDChatHandler, Gemma4ChatHandler])
def test_a_handler_that_uses_the_models_template(pair, seer, kind):
    model, projector = pair("qwen3vl")
    handler = kind(clip_model_path=str(projector), verbose=False, use_gpu=False)
    with Llama(model, chat_handler=handler, chat_format="vicuna", **PLAIN) as llm:
        assert llm.can_see
        assert answer(llm) == answer(seer)
    with Llama(model, **PLAIN) as llm:
        assert not llm.can_see
        assert handler(llama=llm, messages=about(URL), **ASK)["choices"] == answer(seer)
    with Llama(model, **PLAIN) as llm:
        llm.chat_handler = handler
        assert answer(llm) == answer(seer)


@pytest.mark.parametrize(
    ("kind", "family", "chat_format", "ending"),
    [
        (Llava15ChatHandler, "mlp", "llava-1-5", "questions. USER: <image>\nWhat? ASSISTANT:"),
        (
            Qwen25VLChatHandler,
            "qwen3vl",
            "qwen2.5-vl",
            "helpful assistant.<|im_end|>\n<|im_start|>user\n"
            "What?<|vision_start|><image><|vision_end|><|im_end|>\n<|im_start|>assistant\n",
        ),
        (MTMDChatHandler, "mlp", "mtmd", "What?<image>\n<|im_end|>\n<|im_start|>assistant\n"),
    ],
    ids=["llava", "qwen", "mtmd"],
)
def test_a_handlers_format_also_has_a_name(pair, kind, family, chat_format, ending):
    model, projector = pair(family)
    with Llama(model, chat_handler=kind(projector), **PLAIN) as llm:
        assert ending in (prompt := prompt_of(llm, about(URL)))
    with Llama(model, mmproj=projector, chat_format=chat_format, **PLAIN) as llm:
        assert prompt_of(llm, about(URL)).startswith(prompt.rpartition(ending)[0] + ending)


def test_a_subclass_as_programs_write_them(pair):
    calls = []

    class Handler(Llava15ChatHandler):
        DEFAULT_SYSTEM_MESSAGE = "Look closely."
        CHAT_FORMAT = (
            "{% for m in messages %}[{{ m.role }}]{% if m.content is string %}{{ m.content }}"
            "{% else %}{% for part in m.content %}"
            "{{ '(' + part.image_url.url + ')' if part.type == 'image_url' else part.text }}"
            "{% endfor %}{% endif %}{% endfor %}[reply]"
        )

        def load_image(self, image_url):
            return super().load_image({"album:1": URL}[image_url])

        def __call__(self, **keywords):
            calls.append(self.get_image_urls(keywords["messages"]))
            return super().__call__(**keywords)

    model, projector = pair("mlp")
    with Llama(model, chat_handler=Handler(projector), **PLAIN) as llm:
        prompt = prompt_of(llm, about("album:1"))
        assert "[system]Look closely.[user]What?(<image>)[reply]" in prompt
        assert "closely" not in prompt_of(llm, [asking("Hi", role="system"), asking("Hi")])
    assert calls == [["album:1"], []]


def test_a_handler_from_a_repository(pair, seer, tmp_path):
    model, projector = pair("qwen3vl")
    files = {"x-Q8_0.gguf": model.read_bytes(), "mmproj-F16.gguf": projector.read_bytes()}
    with stand_in_hub(tmp_path) as hub:
        hub.publish("acme/x", files)
        handler = MTMDChatHandler.from_pretrained("acme/x", "*mmproj*", use_gpu=False)
        assert (hub.downloads, handler.use_gpu) == (["mmproj-F16.gguf"], False)
        with Llama.from_pretrained("acme/x", "*Q8_0*", chat_handler=handler, **PLAIN) as llm:
            assert answer(llm) == answer(seer)


def test_a_handler_that_cannot_serve_fails_at_once(pair):
    model, projector = pair("qwen3vl")
    with pytest.raises(ModelNotFoundError, match=r"does not exist: missing\.gguf"):
        Llava15ChatHandler("missing.gguf")
    with pytest.raises(ModelError, match="mmproj-model"):
        Llama(pair("gemma3")[0], chat_handler=MTMDChatHandler(projector), **PLAIN)
    with pytest.raises(InvalidArgumentError, match="vision is False"):
        Llama(model, chat_handler=MTMDChatHandler(projector), vision=False)


@pytest.mark.parametrize(
    "family", ["Llama3VisionAlpha", "Llava16", "MiniCPMv26", "Moondream", "NanoLlava", "Obsidian"]
)
def test_the_handlers_of_other_families_say_so(family):
    handler = getattr(llama_chat_format, f"{family}ChatHandler")
    for make in (handler, handler.from_pretrained):
        with pytest.raises(UnsupportedFeatureError, match=f"{family}.*is not supported"):
            make("mmproj.gguf")
