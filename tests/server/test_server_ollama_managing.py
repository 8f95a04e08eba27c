"""Ollama's Python client makes, copies and deletes models."""

import hashlib

import ollama
import pytest
from server_process import HI, MOST_MEMORY, eventually, serving

from surefoot.store import catalog, convert_model

LIMIT = 300 << 20


def digest_of(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def server(own_surroundings, chat_path, cache):
    words = [chat_path, "--alias", "given", "--max_upload_bytes", LIMIT, "--max_body_bytes", 4096]
    with serving(*words, SUREFOOT_CACHE=str(cache)) as running:
        yield running


@pytest.fixture(scope="module")
def unserved(chat_path):
    """A model on the server's disk that no client may reach."""
    (path := chat_path.with_name("unserved.gguf")).write_bytes(chat_path.read_bytes())
    return path


def blobs_in(cache):
    return sorted(path.name for path in cache.glob("**/blobs/*"))


def test_a_model_is_uploaded_copied_and_deleted(server, chat_path, cache):
    client, files = server.ollama, {"../m.gguf": digest_of(chat_path.read_bytes())}
    blob = f"/api/blobs/{files['../m.gguf']}"
    assert server.http.head(blob).status_code == 404
    assert client.create_blob(chat_path) in files.values()
    assert server.http.head(blob).status_code == 200
    options = {"system": "Be brief.", "parameters": {"num_predict": 3}, "license": "Mine"}
    assert client.create("brief", files=files, **options).status == "success"
    assert client.copy("brief", "me/twin:v2").status == client.delete("brief").status == "success"

    shown = client.show("me/twin:v2")
    assert (shown.license, shown.parameters.split()) == ("Mine", ["num_predict", "3"])
    assert shown.modelfile.startswith("FROM me/twin:v2\nSYSTEM Be brief.\n")
    assert str(cache) not in shown.model_dump_json()
    assert [each.model for each in client.list().models] == ["given:latest", "me/twin:v2"]
    client.delete("me/twin:v2")
    assert blobs_in(cache) == []


def test_a_gguf_model_is_quantized(server, chat_path, cache, tmp_path):
    client = server.ollama
    expected = convert_model(chat_path, tmp_path / "q.gguf", weight_format="q4_k_m", progress=False)
    client.create("whole", files={"m.gguf": client.create_blob(chat_path)}, system="Hm.")
    client.create("small", from_="whole", quantize="q4_K_M")
    client.delete("whole")
    assert blobs_in(cache) == []
    [made] = cache.glob("**/converted/*")
    assert made.read_bytes() == expected.read_bytes()
    shown = client.show("small")
    assert (shown.details.quantization_level, "Hm." in shown.modelfile) == ("Q4_K_M", True)
    assert client.chat("small", HI, options={"num_predict": 2}).done
    with pytest.raises(ollama.ResponseError, match=r"^small is quantized already"):
        client.create("larger", from_="small", quantize="q8_0")

    client.create("small", files={"m.gguf": client.create_blob(chat_path)}, quantize="q8_0")
    assert client.show("small").details.quantization_level == "Q8_0"
    client.delete("small")
    assert (blobs_in(cache), list(cache.glob("**/converted/*"))) == ([], [])


def test_a_model_from_one_that_the_server_was_started_with(server, chat_path):
    *_, last = server.ollama.create("short", from_="given", system="Hm.", stream=True)
    assert last.status == "success"
    assert "Hm." in server.ollama.show("short").modelfile
    server.ollama.delete("short")
    assert chat_path.exists()
    with pytest.raises(ollama.ResponseError, match="started with"):
        server.ollama.delete("given")
    with pytest.raises(ollama.ResponseError, match="not found"):
        server.ollama.chat("short", HI)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ({}, 400, "either another model or files"),
        ({"from": "PATH"}, 404, "not found"),
        ({"files": {"m.gguf": "PATH"}}, 400, "no digest"),
        ({"from": "given", "adapters": {"a.gguf": "PATH"}}, 400, "no digest"),
        ({"modelfile": "FROM PATH"}, 400, "upload blobs"),
        ({"path": "PATH"}, 400, "upload blobs"),
        ({"files": {"m.gguf": digest_of(b"absent")}}, 404, "upload it first"),
        ({"from": "given", "model": "../new"}, 400, "cannot name a model"),
        ({"from": "given", "model": "GIVEN"}, 400, "choose another name"),
        ({"from": "given", "parameters": {"temprature": 1}}, 400, "temperature"),
        ({"from": "given", "parameters": {"top_p": "high"}}, 400, "top_p"),
        ({"from": "given", "quantize": "q9_0"}, 400, "q4_k_m"),
    ],
    ids=str,
)
def test_what_cannot_be_created(server, unserved, body, status, words):
    def located(value):
        if isinstance(value, dict):
            return {key: located(item) for key, item in value.items()}
        return value.replace("PATH", str(unserved)) if isinstance(value, str) else value

    response = server.http.post(
        "/api/create", json={"model": "new", "stream": False} | located(body)
    )
    assert (response.status_code, words in response.json()["error"]) == (status, True), (
        response.text
    )
    assert server.post("/api/show", model="new").status_code == 404


def test_a_path_cannot_be_copied_or_deleted(server, unserved):
    assert server.post("/api/copy", source=str(unserved), destination="new").status_code == 404
    assert server.http.request(
        "DELETE", "/api/delete", json={"model": str(unserved)}
    ).is_client_error
    assert unserved.exists()


def test_a_bad_upload_leaves_nothing(server, cache):
    path = f"/api/blobs/{digest_of(b'right')}"
    assert "digest mismatch" in server.http.post(path, content=b"wrong").json()["error"]
    assert server.http.post("/api/blobs/sha256:..", content=b"x").status_code == 400
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\nri"
    with server.connect() as client:
        client.sendall((head % (LIMIT + 1)).encode())
        assert b" 413 " in client.recv(4096)
    with server.connect() as client:
        client.sendall((head % 5).encode())
        eventually(lambda: blobs_in(cache))
    eventually(lambda: not blobs_in(cache))


@pytest.mark.full
def test_an_upload_is_streamed_under_its_limit(server, cache):
    piece, whole = bytes(1 << 20), hashlib.sha256()
    for _ in range(count := LIMIT // len(piece)):
        whole.update(piece)
    path = f"/api/blobs/sha256:{whole.hexdigest()}"
    assert server.http.post(path, content=iter([piece] * count + [b"!"])).status_code == 413
    assert blobs_in(cache) == []
    assert server.http.post(path, content=iter([piece] * count)).status_code == 201
    assert server.peak_memory()[0] < MOST_MEMORY < LIMIT
    [blob] = cache.glob("**/blobs/*")
    assert blob.stat().st_size == LIMIT
    blob.unlink()


def test_a_model_that_another_process_removed_can_be_stopped(server, cache, monkeypatch):
    server.ollama.create("passing", from_="given")
    server.ollama.generate("passing")
    monkeypatch.setenv("SUREFOOT_CACHE", str(cache))
    catalog.remove("passing")
    assert server.ollama.generate("passing", keep_alive=0).done_reason == "unload"
    assert "passing:latest" not in [each.model for each in server.ollama.ps().models]
