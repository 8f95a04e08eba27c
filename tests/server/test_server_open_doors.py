"""From whichever source, a safety setting holds or the server refuses to start."""

import json

import pytest
from fastapi.testclient import TestClient
from server_process import failure_of

from surefoot.errors import InvalidArgumentError
from surefoot.server.app import create_app
from surefoot.server.configuration import configure
from surefoot.server.settings import ModelSettings, ServerSettings, Settings


@pytest.fixture
def config(tmp_path, monkeypatch):
    def write(text, name="config.yaml"):
        (tmp_path / name).write_text(text)
        monkeypatch.setenv("CONFIG_FILE", str(tmp_path / name))

    return write


def keys_that_open(app):
    client = TestClient(app)
    return [
        key
        for key in ("", "env", "file", "own")
        if client.get("/v1/models", headers={"Authorization": f"Bearer {key}"}).is_success
    ]


@pytest.mark.parametrize("variable", [None, "env"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("api_key:", "api_key has no value"),
        ("api_key: #k3y", "in quotes if it begins with #"),
        ("api_key: ''", "api_key has no value"),
        ("api_key: !k3y", "api_key has no value"),
        ("api_key: &k3y", "api_key has no value"),
        ("api_key: *k3y", "line 1 is not valid YAML"),
        ("api_key: k3y: k3y", "line 1 is not valid YAML"),
        ("api_key: ' '", "it is empty"),
        ("api_key: 0123", "put it in quotes"),
        ("api_key: no", "put it in quotes"),
        ("api_key: |\n  k3y\n", "line break"),
        ("ssl_certfile:\nssl_keyfile:", "ssl_certfile has no value"),
        ("host: ''", "host is wrong"),
        ("api_key: k3y\napi_key: null", "api_key is repeated"),
        ("api_key: k3y\n---\nport: 1", "not valid YAML"),
        ("models: [{model: a, n_ctx: 1, n_ctx: 2}]", "n_ctx is repeated"),
        ("api-key: k3y", "did you mean api_key"),
        ("server: {api_key: k3y}", "no setting named server"),
        ("models: [{model: a, api_key: k3y}]", "outside `models`"),
    ],
)
def test_a_key_that_yaml_would_lose(config, monkeypatch, variable, text, words):
    if variable:
        monkeypatch.setenv("API_KEY", variable)
    config(text)
    with pytest.raises(InvalidArgumentError, match=words) as caught:
        configure({})
    assert "k3y" not in str(caught.value)


def test_json_may_not_repeat_a_key_but_yaml_may_merge(config):
    config('{"api_key": "file", "api_key": null}', "config.json")
    with pytest.raises(InvalidArgumentError, match="api_key is repeated"):
        configure({})
    config("models:\n- &a {model: a, n_ctx: 1}\n- &b {<<: *a, model: b}\n- {<<: *b, n_ctx: 2}")
    assert [(m.model, m.n_ctx) for m in configure({}).models] == [("a", 1), ("b", 1), ("b", 2)]


def test_null_leaves_the_variable_its_say(config, monkeypatch):
    monkeypatch.setenv("API_KEY", "env")
    config('{"api_key": null}', "config.json")
    assert keys_that_open(create_app()) == ["env"]
    assert keys_that_open(create_app(None, ServerSettings(api_key=None), [])) == ["env"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "") for name in ("API_KEY", "api_key", "SSL_CERTFILE", "CONFIG_FILE")),
        ("API_KEY", " "),
        ("SUREFOOT_API_KEY", "env"),
    ],
)
def test_a_variable_that_would_be_lost(monkeypatch, name, value):
    settings = ServerSettings()
    monkeypatch.setenv(name, value)
    for arguments in ((), (None, settings, [])):
        with pytest.raises(InvalidArgumentError, match=name.upper()):
            create_app(*arguments)


def test_a_flag_that_would_be_lost(monkeypatch):
    for key in ("api_key", "ssl_certfile", "ssl_keyfile", "config_file"):
        for value in ("", None):  # Ray's YAML gives None for a blank.
            with pytest.raises(InvalidArgumentError, match=f"{key} .*empty"):
                configure({key: value})
    assert "given twice" in failure_of("--config_file", "keys.yaml", "--config-file", "models.yaml")
    monkeypatch.setenv("API_KEY", "")
    assert configure({"api_key": "own"}).server.api_key == "own"


def test_a_programs_settings_beside_a_config_file(config, monkeypatch, chat_path):
    model = str(chat_path)
    config(json.dumps({"models": [{"model": model}, {"model": model, "model_alias": "other"}]}))
    app = create_app(Settings(model=model, api_key="own"))
    assert keys_that_open(app) == ["own"]
    assert [each.name for each in app.state.service.catalog.configured] == [model, "other"]

    config("api_key: file")
    monkeypatch.setenv("API_KEY", "env")
    assert keys_that_open(create_app(Settings(model=model))) == ["file"]
    assert keys_that_open(create_app(Settings(model=model, api_key="env"))) == ["env"]
    (settings := ServerSettings()).api_key = "own"
    assert keys_that_open(create_app(None, settings, [])) == ["own"]
    assert "own" not in repr(settings)


def test_a_programs_misplaced_key():
    keyed = Settings(model="m", api_key="own")
    with pytest.raises(InvalidArgumentError, match="not both"):
        create_app(keyed, ServerSettings(), [ModelSettings(model="m")])
    with pytest.raises(InvalidArgumentError, match="put it in server_settings"):
        create_app(None, ServerSettings(), [keyed])


def test_a_certificate_holds_under_another_server():
    app = create_app(None, ServerSettings(ssl_certfile="certificate.pem"), [])
    assert "not HTTPS" in TestClient(app).get("/v1/models").json()["error"]["message"]
    assert TestClient(app, "https://testserver").get("/v1/models").is_success


@pytest.mark.parametrize(
    ("settings", "statuses"),
    [
        ({"host": "0.0.0.0"}, [200, 200]),
        ({"host": "0.0.0.0", "allowed_hosts": ["a.example,box"]}, [200, 403]),
        ({"host": "box"}, [200, 403]),  # Debian gives a machine's own name a loopback address.
    ],
)
def test_names_are_checked_wherever_that_was_meant(settings, statuses):
    client = TestClient(create_app(None, ServerSettings(**settings), []), "http://127.0.0.1")
    names = ("box", "rebound.example")
    assert [client.get("/", headers={"Host": name}).status_code for name in names] == statuses


@pytest.mark.full
@pytest.mark.parametrize(
    "arguments", [{"api_key": None}, {"apikey": "k"}, {"ssl_certfile": "c"}, {"host": "127.0.0.1"}]
)
def test_ray_makes_no_promise_that_it_cannot_keep(arguments):
    from surefoot.server.ray import build

    with pytest.raises(InvalidArgumentError, match=next(iter(arguments))):
        build(arguments)
