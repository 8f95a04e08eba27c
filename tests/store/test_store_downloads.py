"""Downloads that meet faults: retried, resumed, checked, and safe from `hf cache prune`."""

import errno
import json
import os
import random
import shutil
import socket
import ssl
import subprocess
import sys
import time
from email.utils import formatdate

import huggingface_hub
import pytest
from huggingface_hub import constants
from store_checks import raises_one_line

from support.hub_server import TOKEN, Fault, StandInHub, running, stand_in_hub
from surefoot.errors import DownloadError, ModelNotFoundError, StorageError
from surefoot.store import catalog, fetch_model, transfer
from surefoot.store.records import NAMED

NAME, FILE = "acme/gguf", "m-Q4_K_M.gguf"
WEIGHTS = random.Random(0).randbytes(300_000)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_XET", raising=False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    with stand_in_hub(tmp_path) as hub:
        hub.offers_xet = True
        hub.commit = hub.publish(NAME, {FILE: WEIGHTS, "README.md": b"read me"})
        yield hub
        monkeypatch.undo()  # Later, it would bring the stand-in's address back.
    huggingface_hub.close_session()  # It remembers proxies and certificates.


@pytest.fixture(params=["cache_dir", "local_dir"])
def place(request, tmp_path):
    return {request.param: str(tmp_path / "models")}


def fetched(**options):
    return fetch_model(NAME, progress=False, **options).read_bytes()


def use_token(monkeypatch, token):
    monkeypatch.setenv("HF_TOKEN", token)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)


@pytest.mark.parametrize("kind", ["listing", "head", "file"])
@pytest.mark.parametrize(
    "status", [429, 502, *(pytest.param(n, marks=pytest.mark.full) for n in (408, 500, 503, 504))]
)
def test_a_passing_refusal_is_retried(hub, kind, status):
    hub.faults, pauses = [Fault(kind, status, times=3)], []
    assert fetched(pause=pauses.append) == WEIGHTS
    assert len(pauses) == 3
    assert pauses == sorted(set(pauses))


@pytest.mark.parametrize("kind", ["listing", "head", "file"])
@pytest.mark.parametrize("header", ["seconds", "date", "RateLimit"])
def test_the_wait_that_the_hub_asks_for_is_kept(hub, kind, header, caplog):
    headers = {
        "seconds": {"Retry-After": "250"},
        "date": {"Retry-After": formatdate(time.time() + 250, usegmt=True)},
        "RateLimit": {"RateLimit": '"api";r=0;t=250'},
    }[header]
    hub.faults, pauses = [Fault(kind, 429, headers)], []
    assert fetched(pause=pauses.append) == WEIGHTS
    assert pauses == [pytest.approx(250, abs=60 if header == "date" else 0)]
    assert "trying again in" in caplog.text


def test_a_wait_of_hours_is_named_and_not_begun(hub):
    hub.faults = [Fault("listing", 429, {"Retry-After": "7200"})]
    with raises_one_line(DownloadError, "rate limit", "in 7200 seconds"):
        fetched(pause=pytest.fail)


def test_each_cut_is_resumed_however_many_there_are(hub, place):
    hub.faults = [Fault("file", cut_after=20_000, times=99)]
    assert fetched(**place) == WEIGHTS
    assert (hub.sent, len(hub.downloads)) == (len(WEIGHTS), 15)


def test_a_stalled_download_is_resumed(hub, monkeypatch):
    def hasten(name, size, total):  # So that only the stalled answer can time out.
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 60 if size else 0.5)

    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.5)
    hub.faults = [Fault("file", cut_after=100_000, stalls=True)]
    assert fetched(on_download=hasten) == WEIGHTS
    assert hub.faults[0].times == 0


def test_a_killed_download_is_resumed_by_another_process(hub, place):
    hub.faults = [Fault("file", cut_after=100_000, stalls=True)]
    program = (
        "import surefoot.store;"
        f"surefoot.store.fetch_model({NAME!r}, **{place},"
        " on_download=lambda _, size, __: size == 100_000 and print(flush=True))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        child.kill()
    assert fetched(**place) == WEIGHTS
    assert hub.sent == len(WEIGHTS)


def interrupted(hub, **place):
    def interrupt(name, size, total):
        if size == 100_000:
            raise KeyboardInterrupt

    hub.faults = [Fault("file", cut_after=100_000)]
    with pytest.raises(KeyboardInterrupt):
        fetched(on_download=interrupt, **place)


def test_a_partial_file_that_was_damaged_is_fetched_anew(hub, place, tmp_path):
    interrupted(hub, **place)
    [partial] = tmp_path.rglob("*.incomplete")
    partial.write_bytes(bytes(100_000))
    assert fetched(**place) == WEIGHTS
    assert not list(tmp_path.rglob("*.incomplete"))


def test_a_partial_file_is_not_continued_with_a_new_version(hub, place):
    interrupted(hub, **place)
    hub.publish(NAME, {FILE: WEIGHTS[::-1]})
    assert fetched(**place) == WEIGHTS[::-1]
    assert hub.sent == 100_000 + len(WEIGHTS)


def test_a_server_that_ignores_ranges(hub):
    interrupted(hub)
    hub.honours_ranges = False
    assert fetched() == WEIGHTS
    assert hub.sent == 100_000 + len(WEIGHTS)


def test_a_huge_file_is_asked_for_in_pieces(hub, monkeypatch):
    monkeypatch.setattr(transfer, "_LARGEST_REQUEST", 120_000)
    assert fetched(pause=pytest.fail) == WEIGHTS
    assert (hub.sent, len(hub.downloads)) == (len(WEIGHTS), 3)


@pytest.mark.parametrize(
    ("name", "wrong"), [(FILE, WEIGHTS[::-1]), ("README.md", b"READ ME")], ids=["LFS", "Git"]
)
def test_content_that_is_not_the_hubs_is_never_kept(hub, tmp_path, name, wrong):
    hub.faults = [Fault("file", body=wrong, times=3)]
    with raises_one_line(DownloadError, name, "hash"):
        fetched(filename=name)
    assert not list(tmp_path.glob("hub-cache/*/blobs/*"))
    assert fetched(filename=name) == hub.repositories[NAME].commits[hub.commit][name]


def test_the_token_does_not_reach_the_cdn(hub, monkeypatch):
    use_token(monkeypatch, TOKEN)
    with StandInHub() as cdn, running(cdn):
        cdn.repositories, hub.cdn_url = hub.repositories, cdn.url
        assert fetched() == WEIGHTS
    assert (set(hub.tokens_seen), cdn.tokens_seen, cdn.downloads) == (
        {f"Bearer {TOKEN}"},
        [],
        [FILE],
    )


def test_huggingface_hub_takes_our_download_for_its_own(hub, place):
    path = fetch_model(NAME, progress=False, **place)
    assert os.path.samefile(path, huggingface_hub.hf_hub_download(NAME, FILE, **place))
    assert hub.downloads == [FILE]


def test_a_file_that_a_new_commit_keeps_is_not_fetched_again(hub, place):
    fetched(**place)
    hub.publish(NAME, {FILE: WEIGHTS})
    assert fetched(revision="main", **place) == WEIGHTS
    assert hub.downloads == [FILE]


def test_local_dir_takes_a_file_that_is_already_on_this_disk(hub, tmp_path):
    fetched()
    assert fetched(local_dir=tmp_path / "first") == WEIGHTS
    shutil.rmtree(tmp_path / "hub-cache")
    shutil.rmtree(tmp_path / "first" / ".cache")
    assert fetched(local_dir=tmp_path / "first") == WEIGHTS
    assert hub.downloads == [FILE]


def test_a_disk_without_links_holds_one_copy(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "No links here")

    monkeypatch.setattr("pathlib.Path.symlink_to", refuse)
    assert fetched() == WEIGHTS
    assert not list(tmp_path.glob("hub-cache/*/blobs/*"))


def test_a_name_cannot_lead_out_of_the_folder(hub, place):
    hub.publish(NAME, {"../../../out.gguf": WEIGHTS})
    with raises_one_line(DownloadError, "unsafe file name"):
        fetched(**place)


@pytest.mark.parametrize("kind", ["listing", "head", "file"])
@pytest.mark.parametrize(
    ("status", "phrase", "is_retried"),
    [
        (429, "rate limit", True),
        (502, "server fault (502", True),
        (403, "denies access", False),
        (407, "proxy", False),
    ],
)
def test_a_lasting_refusal_names_its_cause(hub, kind, status, phrase, is_retried):
    hub.faults, pauses = [Fault(kind, status, times=99)], []
    with raises_one_line(DownloadError, NAME, phrase):
        fetched(pause=pauses.append)
    assert len(pauses) == (6 if is_retried else 0)


@pytest.mark.parametrize("token", ["hf_expired", "hf_“quoted”"])
def test_a_bad_token(monkeypatch, token):
    use_token(monkeypatch, token)
    with pytest.raises(DownloadError, match=r"token is invalid.*HF_TOKEN") as caught:
        fetched(pause=pytest.fail)
    assert token not in str(caught.value)


def test_a_good_token_is_not_told_to_log_in(hub, monkeypatch):
    use_token(monkeypatch, TOKEN)
    hub.publish(NAME, {FILE: WEIGHTS}, gated=True)
    with raises_one_line(DownloadError, "is gated", "approval"):
        fetched()
    with raises_one_line(ModelNotFoundError, "private, use a token that may read it"):
        fetch_model("acme/none")


def test_a_sign_in_page_in_place_of_the_hub(hub):
    hub.faults = [Fault("listing", body=b"<html>Welcome to the hotel</html>")]
    with raises_one_line(DownloadError, "does not answer as the hub", "sign in"):
        fetched()


def test_a_servers_words_stay_text(hub):
    hub.faults = [Fault("listing", 403, {"X-Error-Message": "No\x1b[2Jway"})]
    with raises_one_line(DownloadError, "403 No [2Jway"):
        fetched()


def test_dns(monkeypatch):
    def fail(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", fail)
    with raises_one_line(DownloadError, "DNS does not find 127.0.0.1"):
        fetched()


def test_proxies(hub, monkeypatch):
    for name in ("NO_PROXY", "no_proxy", "ALL_PROXY", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(constants, "ENDPOINT", hub.url.replace("http", "https"))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        # One refuses the tunnel, one does not listen, and one is no address.
        for address in (hub.server_port, silent.getsockname()[1], "port"):
            monkeypatch.setenv("https_proxy", f"http://user:secret@127.0.0.1:{address}")
            huggingface_hub.close_session()
            with pytest.raises(DownloadError, match=r"proxy.*HTTPS_PROXY") as caught:
                fetched()
            assert "secret" not in str(caught.value)


@pytest.mark.skipif(not shutil.which("openssl"), reason="It makes the certificate")
def test_tls(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", hub.url.replace("http", "https"))
    with raises_one_line(DownloadError, "TLS with 127.0.0.1 fails"):
        fetched()

    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub -keyout key -out certificate"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    with StandInHub() as secure:
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        monkeypatch.setattr(constants, "ENDPOINT", secure.url.replace("http", "https"))
        with running(secure), raises_one_line(DownloadError, "not trusted", "SSL_CERT_FILE"):
            fetched(pause=pytest.fail)


def test_a_file_that_cannot_fit_is_refused_at_once(hub, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with raises_one_line(StorageError, "disk is too full", "free some space"):
        fetched()
    assert hub.downloads == []


def prune():
    program = "from huggingface_hub.cli.hf import main; main()"
    subprocess.run([sys.executable, "-c", program, "cache", "prune", "--yes"], check=True)
    assert huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).warnings == []


def download_without_a_ref(hub, repo_id, tmp_path):
    """Leaves what version 0.1 did."""
    hub.offers_xet = False
    commit = hub.publish(repo_id, {FILE: b"old"})
    path = huggingface_hub.hf_hub_download(repo_id, FILE, revision=commit)
    folder = tmp_path / "surefoot-cache/v1/listings" / repo_id.replace("/", "--")
    folder.mkdir(parents=True)
    record = {"revision": "main", "commit": commit, "files": [FILE], "saved_ns": 1}
    (folder / "0123456789abcdef.json").write_text(json.dumps(record))
    return path


def test_pruning_spares_what_is_in_use_and_takes_what_was_replaced(hub, tmp_path):
    replaced = fetch_model(NAME)
    hub.publish(NAME, {FILE: b"newer"})
    kept = [fetch_model(NAME, revision="main")]
    # The branch then moves on: for another file, and for another program.
    hub.publish(NAME, {FILE: b"newer", "m-F16.gguf": b"sixteen"})
    kept.append(fetch_model(f"{NAME}:F16"))
    hub.publish(NAME, {"README.md": b"newest"})
    huggingface_hub.hf_hub_download(NAME, "README.md")
    kept.append(fetch_model("acme/pinned", revision=hub.publish("acme/pinned", {FILE: b"pinned"})))

    unused, used, pulled = (download_without_a_ref(hub, f"old/{n}", tmp_path) for n in "abc")
    hub.requests.clear()
    assert os.path.samefile(fetch_model("old/b"), used)
    assert hub.requests == []
    NAMED.save(catalog.Entry("old/c", tmp_path / pulled, "hub"))
    assert catalog.find("old/c")

    prune()
    assert [os.path.exists(path) for path in (*kept, used, pulled)] == [True] * 5
    assert [os.path.exists(path) for path in (replaced, unused)] == [False] * 2


def test_the_branch_has_its_ref_for_other_programs(hub):
    path = fetch_model(NAME)
    assert huggingface_hub.hf_hub_download(NAME, FILE, local_files_only=True) == str(path)
