"""Who may call, the stated limits, and the metrics."""

import json
import shutil
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import openai
import psutil
import pytest
from server_process import BIAS, HI, eventually, raw_request, serving

REQUEST = {"prompt": "Once", "max_tokens": 4, "logit_bias": BIAS}
FRIEND = "https://app.example"


@pytest.fixture(scope="module")
def strict(own_surroundings, chat_path):
    flags = ["--api_key", "sesame", "--max_body_bytes", 10000, "--max_queue", 3]
    flags += ["--cors_origins", FRIEND, "--allowed_hosts", "llm.example"]
    with serving(chat_path, *flags, key="sesame") as running:
        yield running


def test_only_loopback_is_bound(server):
    connections = psutil.Process(server.process.pid).net_connections()
    bound = {each.laddr.ip for each in connections if each.status == psutil.CONN_LISTEN}
    assert "127.0.0.1" in bound
    assert bound <= {"127.0.0.1", "::1"}
    assert not psutil.Process(server.health()["pid"]).net_connections()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:1", "LOCALHOST.", "a.localhost", "[::1]:1")),
        *((host, 403) for host in ("rebound.example", "localhost.example", "llm.example", "[")),
    ],
)
def test_the_host_is_checked(server, host, status):
    for path in ("/", "/v1/models", "/api/tags"):
        assert server.http.get(path, headers={"Host": host}).status_code == status


@pytest.mark.parametrize(
    "origin",
    [
        *("http://localhost:3000", "https://127.0.0.1", "http://[::1]:5173", "app://obsidian.md"),
        *("tauri://localhost", "http://tauri.localhost", "vscode-webview://1a2b", "file://"),
    ],
)
def test_apps_on_this_machine_may_call(server, strict, origin):
    asking = {"Origin": origin, "Access-Control-Request-Method": "DELETE", "Authorization": ""}
    asking["Access-Control-Request-Headers"] = "authorization,x-stainless-os"
    preflight = strict.http.options("/api/delete", headers=asking)
    assert "DELETE" in preflight.headers["access-control-allow-methods"]
    assert "x-stainless-os" in preflight.headers["access-control-allow-headers"]
    answer = server.http.get("/api/tags", headers={"Origin": origin})
    keyless = strict.http.get("/api/tags", headers={"Origin": origin, "Authorization": ""})
    for response, status in ((preflight, 200), (answer, 200), (keyless, 401)):
        assert response.status_code == status
        assert response.headers["access-control-allow-origin"] == origin


def test_no_web_site_may_call(server):
    lookalikes = ["http://localhost.example", "http://127.0.0.1.example", "https://app", "app"]
    for origin in (FRIEND, "null", "", "http://[", "chrome-extension://abc", *lookalikes):
        for method in ("POST", "OPTIONS"):
            headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            response = server.http.request(method, "/api/generate", json=REQUEST, headers=headers)
            assert response.status_code == 403
            assert "access-control-allow-origin" not in response.headers
    assert server.http.get("/v1/models", headers={"Origin": server.url}).status_code == 200


def test_hosts_and_origins_can_be_allowed(strict):
    assert strict.http.get("/", headers={"Host": "llm.example"}).status_code == 200
    asking = {"Origin": FRIEND, "Access-Control-Request-Method": "POST", "Authorization": ""}
    for response in (
        strict.http.options("/v1/completions", headers=asking),
        strict.http.post("/v1/completions", json=REQUEST, headers={"Origin": FRIEND}),
    ):
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == FRIEND
    assert strict.http.get("/", headers={"Origin": "https://other.example"}).status_code == 403


def test_every_route_but_liveness_needs_the_key(strict):
    paths = [*strict.http.get("/openapi.json").json()["paths"], "/docs", "/openapi.json", "/other"]
    assert len(paths) > 20
    for authorization in ("", "Bearer wrong", "Basic sesame", "Bearer \xe9".encode("latin-1")):
        headers = {"Authorization": authorization}
        assert strict.http.get("/", headers=headers).status_code == 200
        for path in paths:
            for method in ("GET", "POST"):
                assert strict.http.request(method, path, headers=headers).status_code == 401
    with pytest.raises(openai.AuthenticationError) as caught:
        strict.openai.with_options(api_key="wrong").models.list()
    assert caught.value.code == "invalid_api_key"
    assert strict.openai.models.list().data
    assert strict.ollama.list().models
    assert "sesame" not in strict.log


def test_no_request_opens_a_file_or_a_url(server, chat_path, tmp_path):
    (other := tmp_path / "other.gguf").write_bytes(chat_path.read_bytes())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/model.gguf"
        for name in (str(other), f"../../../..{other}", f"file://{other}", url):
            for path in ("/v1/completions", "/api/generate", "/api/show", "/api/pull"):
                assert server.post(path, model=name, prompt="Hi").status_code == 404
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_large_body_is_refused_unread(strict):
    head = "POST /api/chat HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sesame\r\n"
    with socket.create_connection(strict.address) as client:
        client.sendall(f"{head}Content-Length: 10001\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 413"
    undeclared = strict.http.post("/v1/completions", content=iter([b" " * 6000] * 2))
    assert undeclared.status_code == 413
    assert "10000" in undeclared.json()["error"]["message"]
    exact = json.dumps(REQUEST).ljust(10000)
    assert strict.http.post("/v1/completions", content=exact).status_code == 200


def test_a_full_queue_is_refused_at_once(strict):
    with ThreadPoolExecutor(1) as client:
        with strict.holding():
            waiting = client.submit(strict.answer, "/v1/completions", n=3, **REQUEST)
            eventually(lambda: strict.health()["tasks"] == 3)
            for path in ("/v1/completions", "/api/generate"):
                response = strict.post(path, stream=True, prompt="Once")
                assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert len(waiting.result()["choices"]) == 3
    assert strict.answer("/v1/completions", **REQUEST)
    assert strict.post("/v1/completions", n=4, **REQUEST).status_code == 400


def test_the_limits_of_schemas(server):
    def refusals(schema):
        tools = f'[{{"type": "function", "function": {{"name": "f", "parameters": {schema}}}}}]'
        for path, field in (
            (
                "/v1/chat/completions",
                f'"response_format": {{"type": "json_object", "schema": {schema}}}',
            ),
            ("/v1/chat/completions", f'"tools": {tools}'),
            ("/api/chat", f'"format": {schema}'),
        ):
            response = server.http.post(path, content=f'{{"messages": {json.dumps(HI)}, {field}}}')
            assert response.status_code == 400
            yield response.text

    def nested(depth):
        return '{"type": "array", "items": ' * depth + "{}" + "}" * depth

    assert all("64 levels" in text for text in refusals(nested(64)))
    assert all(refusals(nested(100000)))
    assert all("1048576 bytes" in text for text in refusals(json.dumps({"const": "a" * 2**20})))
    assert server.post(
        "/api/chat", messages=HI, format=json.loads(nested(60)), options={"num_predict": 1}
    ).is_success
    assert server.post("/v1/completions", stop=["a"] * 65).status_code == 400
    assert "each choice" in server.post("/v1/completions", prompt="a" * 2**20, n=65).text


def test_metrics(strict):
    names = ["prompt_tokens_total", "generated_tokens_total", "first_token_seconds_count"]

    def counts():
        requests = [
            strict.metric("requests_total", route="/v1/completions", status=status)
            for status in ("200", "400")
        ]
        return [*map(strict.metric, names), *requests]

    before = counts()
    usage = strict.answer("/v1/completions", **REQUEST)["usage"]
    strict.post("/v1/completions", prompt=5)
    gained = [after - earlier for after, earlier in zip(counts(), before, strict=True)]
    assert gained == [usage["prompt_tokens"], 4, 1, 1, 1]
    assert (strict.metric("model_loaded"), strict.metric("model_on_gpu")) == (1, 0)
    strict.http.get("/any/thing")
    assert "/any/thing" not in strict.http.get("/metrics").text


def test_https(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = ["openssl", *options.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with serving(
        "--ssl_keyfile", key, "--ssl_certfile", certificate, "--read_timeout", 2
    ) as server:
        assert server.url.startswith("https://")
        trusted = ssl.create_default_context(cafile=certificate)
        assert httpx.get(server.url, verify=trusted, trust_env=False).status_code == 200
        with server.connect() as silent:
            assert silent.recv(1) == b"", "A handshake that never begins has a deadline too"
        with server.connect() as plain, suppress(ConnectionError):
            plain.sendall(raw_request("/"))
            assert not plain.recv(4).startswith(b"HTTP")
        with trusted.wrap_socket(server.connect(), server_hostname="127.0.0.1") as client:
            client.sendall(raw_request("/v1/completions", **REQUEST)[:-5])
            assert client.recv(12) == b"HTTP/1.1 408"
