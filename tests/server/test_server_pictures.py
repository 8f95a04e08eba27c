"""Pictures in each protocol, on a tiny model that can see and on one that cannot."""

import base64
import json
import os
import socket
import struct
import zlib

import pytest
from picture_requests import (
    CALL_ID,
    CALLING,
    CLIENTS,
    anthropic_messages,
    ask_chat,
    bodies_with,
    chat_messages,
    image_block,
    refusal_in,
    response_items,
    serving_models,
)
from server_process import HI

from support.pictures import base64_of, data_url, encoded, noise
from support.replies import text_of
from support.tiny_vision import write_seeing_model
from surefoot import Llama
from surefoot.server.backlog import Backlog
from surefoot.server.protocols import large_pictures
from surefoot.server.refusals import RefusalError
from surefoot.server.worker.pictures import UNSEEN

A, B, C = (noise(seed=seed) for seed in range(3))
QUESTION = [("user", A, "What is it?")]
CONVERSATION = [
    ("user", "One", A, "two", B),
    ("assistant", "I see"),
    ("user", "Look again"),
    CALLING,
    ("tool", "Taken", C),
]
GREEDY = {"temperature": 0, "max_tokens": 12}
OPTIONS = {"options": {"temperature": 0, "num_predict": 12}}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_seeing_model(tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def server(own_surroundings, files, chat_path):
    models = {"eye": {"model": files[0]}, "blind": {"model": chat_path}}
    models["shut"] = {"model": files[0], "vision": False}
    with serving_models(files[0].parent, models, hooks=["encodings"]) as running:
        yield running
        assert base64_of(A)[100:160] not in running.log


@pytest.fixture(scope="module")
def expect(files):
    with Llama(files[0], device="cpu", n_threads=1) as llm:

        def expected(turns):
            reply = llm.create_chat_completion(chat_messages(turns), **GREEDY)
            return text_of(reply), reply["usage"]["prompt_tokens"]

        yield expected


@pytest.mark.parametrize("ask", CLIENTS)
def test_each_client_gets_the_librarys_answer(server, expect, ask):
    swapped = [("user", "One", B, "two", A), *CONVERSATION[1:-1], ("tool", "Taken", A)]
    assert expect(swapped) != expect(CONVERSATION)
    for turns in (CONVERSATION, swapped, [*QUESTION, ("assistant", "Like", B), ("user", "Is it?")]):
        assert ask(server, "eye", turns) == expect(turns)


def test_counting_needs_no_encoding(server, expect):
    turns = [("user", noise(seed=9), "Hi")]
    _, length = expect(turns)
    before = server.hooks.count("encodings")
    count = server.anthropic.messages.count_tokens(model="eye", messages=anthropic_messages(turns))
    assert count.input_tokens == length
    count = server.openai.responses.input_tokens.count(model="eye", input=response_items(turns))
    assert count.input_tokens == length
    assert server.hooks.count("encodings") == before


def test_a_stored_picture_is_seen_again_and_not_encoded_again(server, expect):
    turns, responses = [("user", noise(seed=10), "Hi")], server.openai.responses
    options = {"model": "eye", "temperature": 0, "max_output_tokens": 12}
    first = responses.create(input=response_items(turns), **options)
    encodings = server.hooks.count("encodings")
    second = responses.create(input="Why?", previous_response_id=first.id, **options)
    assert server.hooks.count("encodings") == encodings > 0
    later = [*turns, ("assistant", first.output_text), ("user", "Why?")]
    assert (second.output_text, second.usage.input_tokens) == expect(later)
    listed = responses.input_items.list(second.id, order="asc").data[0]
    assert [part.to_dict() for part in listed.content] == response_items(turns)[0]["content"]


def test_openais_own_tools_show_their_pictures(server):
    def length(*items):
        items = [{"role": "user", "content": "Hi"}, *items]
        return server.answer("/v1/responses/input_tokens", input=items)["input_tokens"]

    def screenshot(picture):
        output = {"type": "computer_screenshot", "image_url": data_url(picture)}
        return length(
            {"type": "computer_call", "call_id": CALL_ID, "action": {"type": "screenshot"}},
            {"type": "computer_call_output", "call_id": CALL_ID, "output": output},
        )

    def drawing(picture):
        return length({"type": "image_generation_call", "id": "ig", "result": base64_of(picture)})

    # A square has two more tiles than a strip, and base64 would count by the file's size.
    square, strip = noise(20, 20), noise(200, 50)
    assert screenshot(square) - screenshot(strip) == drawing(square) - drawing(strip) > 0


def test_a_document_of_pictures(server, expect):
    document = {"type": "document", "source": {"type": "content", "content": [image_block(A)]}}
    reply = server.answer(
        "/v1/messages", messages=[{"role": "user", "content": [document]}], **GREEDY
    )
    assert reply["content"][0]["text"] == expect([("user", A)])[0]


def test_ollamas_generate(server, expect):
    reply = server.ollama.generate("eye", "Which?", images=[encoded(A), encoded(B)], **OPTIONS)
    assert (reply.response, reply.prompt_eval_count) == expect([("user", A, B, "Which?")])
    assert min(reply.context) == -1
    later = server.post("/api/generate", prompt="And?", context=list(reply.context))
    assert "context held a picture" in refusal_in(later)


def test_a_templates_prompt_can_be_completed(server, expect):
    turns = [("user", "One", A, "two", B)]
    prompt = server.answer("/apply-template", messages=chat_messages(turns))["prompt"]
    marker = server.http.get("/props").json()["media_marker"]
    assert f"One{marker}two{marker}" in prompt
    given = {"prompt_string": prompt, "multimodal_data": [base64_of(A), base64_of(B)]}
    reply = server.answer("/completion", prompt=given, **GREEDY)
    assert (reply["content"], reply["tokens_evaluated"]) == expect(turns)
    numbered = prompt.replace(marker, "[img-1]", 1).replace(marker, "[img-0]")
    raw = server.ollama.generate(
        "eye", numbered, raw=True, images=[encoded(B), encoded(A)], **OPTIONS
    )
    assert raw.response == reply["content"]
    too_few = server.post("/completion", prompt=given | {"multimodal_data": [base64_of(A)]})
    assert marker in refusal_in(too_few)


def test_capabilities(server):
    listed = {m["name"]: m["capabilities"] for m in server.http.get("/api/tags").json()["models"]}
    for name in ("eye", "blind", "shut"):
        capabilities = server.ollama.show(name).capabilities
        assert ("vision" in capabilities) == (name == "eye")
        assert listed[f"{name}:latest"] == capabilities
        modalities = server.openai.models.retrieve(name).architecture["input_modalities"]
        assert ("image" in modalities) == (name == "eye")
    for name in ("eye", "blind"):
        modalities = server.http.get("/props", params={"model": name}).json()["modalities"]
        assert modalities == {"vision": name == "eye", "audio": False}


@pytest.mark.parametrize("ask", CLIENTS)
def test_a_model_that_cannot_see_is_told_of_a_tools_picture(server, ask):
    shown, told = ([("user", "Look"), CALLING, ("tool", "Taken", each)] for each in (A, UNSEEN))
    assert ask(server, "blind", shown) == ask_chat(server, "blind", told)


def test_a_model_that_cannot_see_refuses_a_users_picture(server):
    for path, body in bodies_with(data_url(A)).items():
        assert "cannot see" in refusal_in(server.post(path, model="blind", **body))


def test_nothing_that_a_request_names_is_opened(server, files, tmp_path):
    """A picture would be answered if it were read, and opening a pipe would wait for ever."""
    (picture := tmp_path / "a.png").write_bytes(encoded(A))
    names = [str(picture), picture.as_uri()]
    if hasattr(os, "mkfifo"):
        os.mkfifo(pipe := tmp_path / "pipe.png")
        names.append(str(pipe))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        for name in (*names, url):
            for path, body in bodies_with(name).items():
                assert "no URL or path is opened" in refusal_in(server.post(path, **body))
            for path, key, make in [
                ("/v1/chat/completions", "messages", chat_messages),
                ("/v1/responses", "input", response_items),
                ("/v1/messages", "messages", anthropic_messages),
            ]:
                text = json.dumps({key: make([("user", "Look"), CALLING, ("tool", A)])})
                text = text.replace(data_url(A), base64_of(A))
                body = text.replace(f'"{base64_of(A)}"', json.dumps(name))
                assert "no URL or path is opened" in refusal_in(
                    server.http.post(path, content=body)
                )
            created = {"model": "new", "from": "eye", "messages": [HI[0] | {"images": [name]}]}
            assert "no URL or path is opened" in refusal_in(server.post("/api/create", **created))
        for path, key, part in [
            ("/v1/messages", "messages", {"type": "image", "source": {"type": "url", "url": url}}),
            (
                "/v1/messages",
                "messages",
                {"type": "image", "source": {"type": "file", "file_id": "a"}},
            ),
            ("/v1/responses", "input", {"type": "input_image", "file_id": names[0]}),
        ]:
            response = server.post(path, **{key: [{"role": "user", "content": [part]}]})
            assert "opens no URL, path or file id" in refusal_in(response)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_request_names_no_projector(server, files):
    for path, body in bodies_with(data_url(A)).items():
        for field in ("mmproj", "clip_model_path"):
            response = server.post(path, model="shut", **body, **{field: str(files[1])})
            assert "only the server's settings" in refusal_in(response)


def _claiming(width, height):
    """A PNG whose header has this size."""
    data, header = encoded(A), b"IHDR" + struct.pack(">II5B", width, height, 8, 2, 0, 0, 0)
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (encoded(A)[:1000], "damaged or cut off"),
        (b"%PDF-1.7", "a PDF document"),
        (_claiming(60_000, 60_000), "the limit is 80,000,000"),
    ],
    ids=["cut", "pdf", "huge"],
)
def test_a_bad_picture_is_refused_before_any_stream(server, data, words):
    source = f"data:image/png;base64,{base64.b64encode(data).decode()}"
    for path, body in bodies_with(source).items():
        if path != "/apply-template":  # It needs no pixels.
            message = refusal_in(server.post(path, stream=True, **body))
            assert "Picture 1" in message
            assert words in message


def test_too_many_pictures_make_an_agent_compact(server):
    message = {"role": "user", "content": [image_block(noise(1, 1))] * 257}
    refusal = refusal_in(server.post("/v1/messages", messages=[message]))
    assert refusal.startswith("prompt is too long")
    assert "256 pictures" in refusal


@pytest.mark.full
def test_old_turns_may_be_dropped_for_their_pictures(server, expect):
    turns = [("user", *[noise(1, 1)] * 256), ("assistant", "Dots"), *QUESTION]
    reply = server.answer(
        "/v1/responses", input=response_items(turns), truncation="auto", max_output_tokens=1
    )
    assert reply["usage"]["input_tokens"] == expect(QUESTION)[1]


@pytest.mark.full
def test_no_value_in_a_pictures_place_is_a_fault_of_the_servers(server):
    for value in (None, True, 1, "", "data:", "data:,", "\ud800", [], ["a"], {}, {"url": {}}):
        for path, body in bodies_with(value).items():
            for model in ("eye", "blind"):
                refusal_in(server.http.post(path, content=json.dumps(body | {"model": model})))
    assert server.health("eye")["failures"] == 0


@pytest.mark.parametrize("indent", [None, 8])
@pytest.mark.parametrize("slash", ["/", "\\/"])
def test_only_pictures_are_taken_out_of_a_body(indent, slash):
    url = data_url(noise(80, 80))
    bare = url.partition(",")[2]
    pictures = {"url": url, "images": [bare, "a", bare], "source": {"data": bare}}
    texts = {"text": url, "quoted": f'["{url}"]', "items": ["word " * 9000, f"{url}\U0001f600"]}
    body = json.dumps(pictures | texts, indent=indent, ensure_ascii=False).replace("/", slash)
    rest, aside = large_pictures.taken_out(body.encode())
    assert list(aside.values()) == [url, bare, bare, bare]
    assert json.loads(rest).items() >= texts.items()
    for word, picture in aside.items():
        rest = rest.replace(word.encode(), picture.encode())
    assert json.loads(rest) == pictures | texts


def test_the_backlog_refuses_only_large_requests():
    backlog = Backlog(largest := 128 << 20)
    with backlog.share() as first, backlog.share() as second:
        first.add(8 * largest)
        second.add(1 << 20)
        with pytest.raises(RefusalError, match="try again") as caught:
            second.add(1)
        assert caught.value.status == 429
    assert backlog.size == 0
