"""Pictures while workers die, clients leave and memory is short; photos; batches; settings."""

import base64
import json
import os
import signal
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from batch_files import line_of, records_in, run_batch, write_lines
from picture_requests import (
    CLIENTS,
    ask_chat,
    bodies_with,
    chat_messages,
    refusal_in,
    response_items,
    serving_models,
)
from server_process import BIAS, HI, eventually, failure_of, serving

from support.pictures import base64_of, data_url, encoded, noise
from support.replies import text_of
from support.tiny_vision import SeeingModel, write_seeing_model
from surefoot import Llama
from surefoot.errors import InvalidArgumentError
from surefoot.scheduler.batching import CALL_SECONDS
from surefoot.server.batch_files.lines import read_lines

pytestmark = pytest.mark.full

TURNS = [("user", noise(), "and", noise(seed=1))]
CHAT = "/v1/chat/completions"
BODY = {"messages": chat_messages(TURNS), "temperature": 0, "max_tokens": 12, "logit_bias": BIAS}
MIB = 1 << 20


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_seeing_model(tmp_path_factory.mktemp("seeing"))


def answer_of(path, body=BODY, **options):
    with Llama(path, device="cpu", n_threads=1, **options) as llm:
        return text_of(llm.create_chat_completion(**body))


def padded(size):
    """A picture's URL of about this size, which is quick to decode. Readers ignore the padding."""
    data = encoded(noise()) + bytes(size * 3 // 4)
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


@pytest.mark.parametrize("family", ["idefics3", "gemma3", "qwen3vl"])
def test_a_reply_survives_a_killed_worker(tmp_path, family):
    path, _ = write_seeing_model(tmp_path, family)
    with serving(path) as server, ThreadPoolExecutor(len(CLIENTS)) as clients:
        for hook, count in (("hold-encoding", 1), ("hold", 8)):
            turns = [("user", noise(seed=count), "and", noise(seed=count + 1))]
            pid = server.health()["pid"]
            with server.hooks.set(hook, count):
                answers = [clients.submit(ask, server, "model", turns, 30) for ask in CLIENTS]
                server.hooks.wait_until_held()
                os.kill(pid, signal.SIGKILL)
            body = {"messages": chat_messages(turns), "temperature": 0, "max_tokens": 30}
            assert {answer.result()[0] for answer in answers} == {answer_of(path, body)}
        assert server.health()["failures"] == 2


def test_a_reply_does_not_go_on_with_another_projector(tmp_path):
    path, projector = write_seeing_model(tmp_path)
    with serving(path) as server, ExitStack() as stack:
        pid = server.health()["pid"]
        with server.holding(8):
            response = stack.enter_context(server.stream(CHAT, **BODY))
            server.hooks.wait_until_held()
            SeeingModel(tower_seed=5).tower.write(tmp_path / "new").replace(projector)
            os.kill(pid, signal.SIGKILL)
        last = [line for line in response.iter_lines() if line][-1]
        assert "projector" in json.loads(last.removeprefix("data: "))["error"]["message"]
        assert text_of(server.answer(CHAT, **BODY)) == answer_of(path)


def test_a_client_that_leaves_ends_the_encoding(files):
    with serving(files[0], hooks=["encodings"]) as server:
        with server.hooks.set("hold-encoding", 1):
            with server.sent(CHAT, **BODY):
                server.hooks.wait_until_held()
            eventually(lambda: server.metric("requests_total", status="499"))
            time.sleep(2 * CALL_SECONDS)  # A tower this small would do every tile in one step.
        eventually(lambda: server.metric("tasks") == 0)
        server.answer(CHAT, messages=HI, max_tokens=1)
        assert server.hooks.count("encodings") == 1  # Of ten tiles.
        assert text_of(server.answer(CHAT, **BODY)) == answer_of(files[0])
        assert server.health()["failures"] == 0


def test_the_tower_is_claimed_before_it_is_loaded(files):
    models = {"eye": {"model": files[0]}, "other": {"model": files[0]}}

    def loaded(server):
        return {each.model.removesuffix(":latest"): each.size for each in server.ollama.ps().models}

    with serving_models(
        files[0].parent, models, "--max_memory", "1GiB", hooks=["encodings"]
    ) as server:
        server.ollama.generate("other")
        with server.hooks.set("tower-bytes", 1024 * MIB):
            assert "vision tower" in refusal_in(server.post(CHAT, **BODY), 503)
        assert server.hooks.count("encodings") == 0
        server.answer(CHAT, messages=HI, max_tokens=1)
        assert loaded(server).keys() == {"eye", "other"}
        with server.hooks.set("tower-bytes", 600 * MIB):
            server.answer(CHAT, model="other", **BODY)
            assert loaded(server).keys() == {"eye", "other"}
            assert text_of(server.answer(CHAT, **BODY)) == answer_of(files[0])
            assert loaded(server).keys() == {"eye"}
            assert loaded(server)["eye"] > 600 * MIB


def test_pictures_wait_for_room_and_text_does_not(files):
    with serving(files[0], hooks=["no-pixels"]) as server, ThreadPoolExecutor(1) as clients:
        endless = BODY | {"stream": True, "max_tokens": None, "logprobs": True, "top_logprobs": 100}
        with server.sent(CHAT, **endless | {"n": 8}):  # It stalls, since nobody reads it.
            eventually(lambda: server.metric("generated_tokens_total"))
            waiting = clients.submit(server.answer, CHAT, **BODY)
            eventually(lambda: server.health()["tasks"] == 9)
            for _ in range(20):
                server.answer(CHAT, messages=HI, max_tokens=1)
            assert not waiting.done()
        assert text_of(waiting.result()) == answer_of(files[0])


def test_a_slow_download_of_the_projector_is_no_hang(files):
    with serving(files[0], "--worker_timeout", 2) as server, ThreadPoolExecutor(1) as clients:
        with server.hooks.set("slow-projector"):
            waiting = clients.submit(server.answer, CHAT, **BODY)
            eventually(lambda: "waited 4 seconds" in (server.health()["problem"] or ""))
            server.answer(CHAT, messages=HI, max_tokens=1)
        assert text_of(waiting.result()) == answer_of(files[0])
        assert server.health()["failures"] == 0


def test_a_48_megapixel_photo(files):
    photo = noise(4000, 3000).resize((8000, 6000))
    source = data_url(photo, "JPEG")
    assert len(source) > 16 * MIB
    with serving(files[0]) as server:
        for path, body in bodies_with(source).items():
            server.answer(path, **body, max_tokens=1, stream=False)
        many = server.answer(CHAT, **bodies_with(source)[CHAT], max_tokens=1, n=8)
        assert len(many["choices"]) == 8
        assert max(server.peak_memory()) < 400_000_000


def test_the_largest_body_takes_a_few_times_its_size(files):
    content = [{"type": "input_image", "image_url": padded(30 * MIB + at)} for at in range(4)]
    content.append({"type": "input_text", "text": "\U0001f600"})
    body = {"input": [{"role": "user", "content": content}], "max_output_tokens": 1}
    with serving(files[0], "--max_stored_bytes", 200 * MIB) as server:
        for at in range(4):
            content[0]["image_url"] = padded(30 * MIB + 100 * at)
            sent = json.dumps(body, ensure_ascii=False).encode()
            assert server.http.post("/v1/responses", content=sent).json()["store"]
        assert max(server.peak_memory()) < 100 * MIB + 200 * MIB + 4 * 128 * MIB
        for text in ("word " * 4_000_000, padded(20 * MIB)):
            response = server.post(CHAT, messages=[{"role": "user", "content": text}])
            assert "without its pictures" in refusal_in(response, 413)
        for path, size in ((CHAT, 128 * MIB), ("/v1/embeddings", 16 * MIB)):
            with server.connect() as client:
                head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size + 1}"
                client.sendall(f"{head}\r\n\r\n".encode())
                assert client.recv(12) == b"HTTP/1.1 413"


def test_bodies_and_stored_pictures_share_a_bound(files):
    body = bodies_with(padded(15 * MIB))["/v1/responses"] | {"max_output_tokens": 1}
    with serving(files[0], "--max_body_bytes", 16 * MIB) as server:
        later = {"previous_response_id": server.answer("/v1/responses", **body)["id"]}
        later |= {"input": "And?", "max_output_tokens": 1}
        with server.holding(), ExitStack() as clients:
            for count, each in enumerate([body, later] * 4, 1):
                clients.enter_context(server.sent("/v1/responses", **each))
                eventually(lambda count=count: server.health()["tasks"] == count)
            for each in (body, later):
                assert "try again" in refusal_in(server.post("/v1/responses", **each), 429)
            clients.enter_context(server.sent(CHAT, messages=HI))
            eventually(lambda: server.health()["tasks"] == 9)
        eventually(lambda: server.health()["tasks"] == 0)
        server.answer("/v1/responses", **later)


@pytest.mark.parametrize(
    ("family", "chat_format"),
    [("mlp", "llava-1-5"), ("qwen3vl", "qwen2.5-vl"), ("idefics3", "mtmd"), ("gemma3", "gemma4")],
)
def test_llama_cpp_pythons_settings(tmp_path, family, chat_format):
    path, beside = write_seeing_model(tmp_path / "model", family)
    projector = beside.rename(tmp_path / "elsewhere.gguf")
    words = ["--model", path, "--clip_model_path", projector, "--chat_format", chat_format]
    with serving(*words) as server:
        expected = answer_of(path, mmproj=projector, chat_format=chat_format)
        assert text_of(server.answer(CHAT, **BODY)) == expected
        assert "vision" in server.ollama.show("model").capabilities


def test_a_wrong_projector_stops_the_server(files, tmp_path):
    assert "does not exist" in failure_of(files[0], "--clip_model_path", tmp_path / "none.gguf")
    _, other = write_seeing_model(tmp_path, "qwen3vl")
    assert other.name in failure_of(files[0], "--mmproj", other)


def test_a_created_model_sees_and_keeps_its_pictures(files):
    first = {"role": "user", "content": "This", "images": [base64_of(noise())]}
    with serving(files[0]) as server:
        messages = [first, {"role": "assistant", "content": "Yes"}]
        server.answer(
            "/api/create", model="new", messages=messages, stream=False, **{"from": "model"}
        )
        assert "vision" in server.ollama.show("new").capabilities
        whole = [("user", noise(), "This"), ("assistant", "Yes"), *TURNS]
        assert ask_chat(server, "new", TURNS) == ask_chat(server, "model", whole)


def test_a_batch(files, tmp_path):
    (picture := tmp_path / "a.png").write_bytes(encoded(noise()))
    large = BODY | bodies_with(padded(MIB))[CHAT]
    items = {"input": response_items(TURNS), "temperature": 0, "max_output_tokens": 12}
    lines = [
        line_of(0, body=BODY),
        line_of(1, body=large),
        line_of(2, url="/v1/responses", body=items),
    ]
    lines.append(line_of(3, body=bodies_with(str(picture))[CHAT]))
    source, output = write_lines(tmp_path / "in.jsonl", lines), tmp_path / "out.jsonl"
    status, stderr = run_batch(files[0], source, output)
    assert (status, "no URL or path is opened" in stderr) == (1, True)
    found = {each["custom_id"]: each["response"]["body"] for each in records_in(output)}
    assert text_of(found["r0"]) == answer_of(files[0])
    assert text_of(found["r1"]) == answer_of(files[0], large)
    unbiased = answer_of(files[0], BODY | {"logit_bias": None})
    assert found["r2"]["output"][0]["content"][0]["text"] == unbiased
    other = SeeingModel(tower_seed=5).tower.write(tmp_path / "other.gguf")
    for words in (["--mmproj", other], ["--image-max-tokens", 20]):
        assert "was answered with another" in run_batch(files[0], source, output, *words)[1]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_batchs_long_lines_stay_in_its_file(tmp_path, ending):
    texts = [line_of(at, body=bodies_with(padded(MIB + 4 * at))[CHAT]) for at in range(20)]
    (source := tmp_path / "in.jsonl").write_bytes(("\ufeff" + (2 * ending).join(texts)).encode())
    tracemalloc.start()
    try:
        lines = read_lines(source)
        assert tracemalloc.get_traced_memory()[0] < MIB
    finally:
        tracemalloc.stop()
    assert [line.number for line in lines] == list(range(1, 40, 2))
    assert [line.request() for line in lines] == list(map(json.loads, texts))
    write_lines(source, texts[1:])
    with pytest.raises(InvalidArgumentError, match=r"Line 3 of .* has changed"):
        lines[1].request()
