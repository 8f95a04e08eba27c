"""Wherever `surefoot batch` is told to write, nothing is lost, mixed or exposed."""

import asyncio
import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import sha256
from pathlib import Path

import pytest
from batch_files import check_answers, line_of, records_in, start_batch, write_lines
from openai.types.chat import ChatCompletion
from server_process import COMMAND, TIMEOUT_SECONDS, Hooks

from support.commands import run_command
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot.server.batch_files.fingerprint import Fingerprint, fingerprint_of
from surefoot.server.batch_files.lines import read_lines
from surefoot.server.batch_files.output_file import OutputFile
from surefoot.server.batch_files.replica import LocalReplica
from surefoot.server.batch_files.results import OtherBatchError, Results
from surefoot.server.batch_files.running import Batch
from surefoot.server.configuration import exact_model_settings
from surefoot.store import resolve

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")

STORED = Path(__file__).with_name("stored")
MODEL = TinyModel("F32", SMALL)


def batch(*words):
    return run_command("batch", "--threads", 1, "--quiet", *words)


def refusal(model, source, output, *flags):
    before = output.read_bytes()
    error = batch(model, source, output, *flags).error
    assert output.read_bytes() == before
    assert "left alone" in error
    return error


def edited_copy(source, copy):
    """One bit of one weight differs."""
    data = bytearray(source.read_bytes())
    data[-4096] ^= 1
    copy.write_bytes(data)
    return copy


@pytest.fixture(scope="module")
def finished_once(own_surroundings, chat_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    source = write_lines(folder / "in.jsonl", map(line_of, range(3)))
    assert batch(chat_path, source, folder / "out.jsonl").status == 0
    return folder


@pytest.fixture
def finished(finished_once, tmp_path):
    """The input and the output of a batch of three lines."""
    shutil.copytree(finished_once, tmp_path, dirs_exist_ok=True)
    return tmp_path / "in.jsonl", tmp_path / "out.jsonl"


def test_a_second_batch_on_one_output_is_refused(chat_path, library, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", map(line_of, range(100)))
    output, hooks = tmp_path / "out.jsonl", Hooks(tmp_path)
    with hooks.set("hold", 4):  # Fewer steps than one reply takes, however many share them.
        first = start_batch(chat_path, source, output, **hooks.variables)
        hooks.wait_until_held()
        os.link(output, other_name := tmp_path / "link.jsonl")
        errors = [batch(chat_path, source, name).stderr for name in (output, other_name)]
    first.communicate(timeout=TIMEOUT_SECONDS)
    assert first.returncode == 0
    assert all("Another batch is writing" in error for error in errors)
    check_answers(output, library, 100)


@pytest.mark.parametrize("lines_left", [0, 1])
def test_a_model_is_known_by_its_content(chat_path, finished, tmp_path, lines_left):
    source, output = finished
    write_lines(source, map(line_of, range(3 + lines_left)))
    other = edited_copy(chat_path, tmp_path / chat_path.name)
    assert "by another model" in refusal(other, source, output)
    assert batch(shutil.copy(chat_path, tmp_path / "renamed.gguf"), source, output).status == 0
    assert len(records_in(output)) == 3 + lines_left


@pytest.mark.parametrize(
    "flags",
    [
        "--lora {adapter}",
        "--rope-freq-base 50",
        "--rope-scaling yarn --rope-scale 2",
        "-ctk q8_0",
        "--chat-format chatml",
        "--override-kv tokenizer.ggml.add_bos_token=bool:no",
    ],
)
def test_settings_that_change_answers_are_refused(chat_path, finished, tmp_path, flags):
    adapter = TinyAdapter(MODEL).write(tmp_path / "adapter.gguf")
    words = [word.format(adapter=adapter) for word in flags.split()]
    assert "with another adapter, or other" in refusal(chat_path, *finished, *words)


def test_settings_that_change_no_answer_are_free(chat_path, finished):
    flags = ["-t", 2, "--device", "cpu", "--no-mmap", "-ctk", "f16", "--swa-full", "-c", 256]
    assert batch(chat_path, *finished, *flags).status == 0


def test_a_context_counts_once_an_answer_has_filled_it(chat_path, tmp_path):
    line = line_of(
        0, url="/v1/completions", body={"prompt": [49] * 254, "max_tokens": 8, "seed": 1}
    )
    source, output = write_lines(tmp_path / "in.jsonl", [line]), tmp_path / "out.jsonl"
    assert batch(chat_path, source, output, "-c", 256).status == 0
    assert records_in(output)[0]["response"]["body"]["usage"]["total_tokens"] == 256
    assert "in a context of 256 tokens" in refusal(chat_path, source, output)
    assert batch(chat_path, source, output, "-c", 200).status == 0


def test_every_part_and_the_adapters_content_and_scale_count(tmp_path):
    def fingerprint(**settings):
        return fingerprint_of(parts[0], exact_model_settings({"model": ""} | settings))

    parts = write_parts(MODEL, tmp_path, [0, 9])
    adapter = TinyAdapter(MODEL).write(tmp_path / "adapter.gguf")
    found = [fingerprint(), fingerprint(lora_path=str(adapter))]
    found.append(fingerprint(lora_path=str(adapter), lora_scale=0.5))
    adapter.write_bytes(adapter.read_bytes().replace(b"blk.0.", b"blk.9."))
    found.append(fingerprint(lora_path=str(adapter)))
    edited_copy(parts[-1], parts[-1])
    assert len({*found, fingerprint()}) == 5


def test_fingerprints_stay_as_outputs_hold_them(tiny_path):
    settings = {"model": "", "type_k": 8, "rope_freq_base": 50, "kv_overrides": {"a": 1}}
    model = sha256(sha256(tiny_path.read_bytes()).digest()).hexdigest()[:16]
    changes = sha256(b'[{"key_format": 1.0}, {"a": 1}, [50.0, 0.0], null]').hexdigest()[:16]
    found = fingerprint_of(tiny_path, exact_model_settings(settings))
    assert str(found) == f"{model}-{changes}-512"


def test_replicas_with_different_files_stop_the_batch(chat_path, tmp_path, monkeypatch):
    """As on a cluster whose nodes each have their own copy."""

    async def never(_):
        await asyncio.Event().wait()

    monkeypatch.setattr(LocalReplica, "start", never)
    other, settings = edited_copy(chat_path, tmp_path / "m"), exact_model_settings({"model": "m"})
    replicas = [LocalReplica(partial(resolve, path), settings) for path in (chat_path, other)]
    lines = read_lines(source := write_lines(tmp_path / "in.jsonl", [line_of(0)]))
    with Results.resumed(tmp_path / "out.jsonl", source, lines) as results:
        run = Batch("m", lines, results, print).run(replicas)
        with pytest.raises(OtherBatchError, match="not the same file on every node"):
            asyncio.run(asyncio.wait_for(run, TIMEOUT_SECONDS))


def test_a_line_that_changed_under_its_custom_id(chat_path, finished):
    source, output = finished
    changed = line_of(7, custom_id="r1")
    for lines in ([line_of(0), changed, line_of(2)], [changed, *map(line_of, range(3))]):
        error = refusal(chat_path, write_lines(source, lines), output)
        assert "custom_id 'r1', whose line has changed since" in error


def test_another_batchs_errors_are_kept(chat_path, tmp_path):
    """Whether or not it numbers its requests alike, or has the same file's name."""
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    write_lines(source, [line_of(number, method="GET") for number in range(2)])
    assert "2 of 2 lines failed" in batch(chat_path, source, output).stderr
    for name, numbers in (("b.jsonl", [5, 6]), ("b.jsonl", [0, 1]), ("in.jsonl", [5, 6])):
        other = write_lines(tmp_path / name, map(line_of, numbers))
        assert "an error from another batch" in refusal(chat_path, other, output)
    assert batch(chat_path, write_lines(source, map(line_of, range(2))), output).status == 0
    assert [record["error"] for record in records_in(output)] == [None, None]


def test_no_other_file_is_overwritten(chat_path, finished, tmp_path):
    source, output = finished
    openai = {"id": "batch_req_0", "custom_id": "r0", "response": None, "error": {"code": "late"}}
    contents = [b"No newline", json.dumps(openai).encode(), bytes(99), chat_path.read_bytes()]
    for content in [*contents, output.read_text().encode("utf-16")]:
        output.write_bytes(content)
        assert "is no record" in refusal(chat_path, source, output)


@pytest.mark.parametrize("lines", [[], [line_of(0)]])
def test_the_input_is_not_the_output(chat_path, tmp_path, lines):
    source = write_lines(tmp_path / "in.jsonl", lines)
    os.link(source, link := tmp_path / "link.jsonl")
    for output in (source, link):
        assert "is the input too" in refusal(chat_path, source, output)


@posix_only
def test_a_private_file_keeps_its_mode_and_its_links(chat_path, finished, tmp_path):
    source, output = finished
    kept = output.read_bytes()
    write_lines(source, ["{", *map(line_of, range(3))])
    assert batch(chat_path, source, output).status == 1
    output.write_bytes(output.read_bytes().removeprefix(kept) + kept)  # The answers must move.
    output.chmod(0o600)
    os.link(output, hard := tmp_path / "hard")
    (soft := tmp_path / "soft").symlink_to(output)

    assert batch(chat_path, write_lines(source, map(line_of, range(3))), soft).status == 0
    assert hard.read_bytes() == output.read_bytes() == kept
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    assert soft.is_symlink()
    assert set(tmp_path.iterdir()) == {source, output, hard, soft}


@pytest.mark.parametrize(
    "save",
    [
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n"),
        lambda data: data.rstrip(),
        lambda data: data + bytes(5000),
        lambda data: data + data[:7],
    ],
    ids=["Notepad", "blank lines", "no last newline", "power cut", "half a line"],
)
def test_an_output_that_was_saved_again_or_cut_off(chat_path, finished, save):
    source, output = finished
    output.write_bytes(save(kept := output.read_bytes()))
    assert batch(chat_path, source, output).status == 0
    assert output.read_bytes() == kept


def test_a_death_while_failures_are_dropped_loses_nothing(finished, monkeypatch):
    """Whatever part of whichever write was done, the next run ends with the same file."""
    source, output = finished
    first, *others = (kept := output.read_bytes()).splitlines(keepends=True)
    failure = json.loads(first) | {"response": None, "error": {"line": 1}}
    output.write_bytes(first + json.dumps(failure).encode() + b"\n" + b"".join(others))
    lines, write, moments = read_lines(source), OutputFile._write, []

    def watched(self, text, start):
        for size in (0, 1, len(text) // 2, len(text) - 1, len(text)):
            write(self, text[:size], start)
            moments.append(output.read_bytes())

    def resume():
        with Results.resumed(output, source, lines) as results:
            results.begin()
        return output.read_bytes()

    with monkeypatch.context() as patch:
        patch.setattr(OutputFile, "_write", watched)
        assert resume() == kept
    assert len(set(moments)) > 12
    for moment in moments:
        output.write_bytes(moment)
        assert resume() == kept


def test_a_full_disk(finished):
    resource = pytest.importorskip("resource")
    source, output = finished
    output.write_bytes(kept := b"\n" + output.read_bytes())
    lines, limits = read_lines(source), resource.getrlimit(resource.RLIMIT_FSIZE)
    with Results.resumed(output, source, lines) as results:
        for write in (results.begin, lambda: results.write_answer(lines[0], 200, {})):
            resource.setrlimit(resource.RLIMIT_FSIZE, (len(kept) + 50, limits[1]))
            try:
                with pytest.raises(OSError, match=r"free some space.*resume.*out\.jsonl"):
                    write()
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            assert output.read_bytes() == kept


@posix_only
def test_an_output_that_is_deleted_meanwhile(finished):
    source, output = finished
    with Results.resumed(output, source, lines := read_lines(source)) as results:
        output.unlink()
        with pytest.raises(OSError, match="deleted or replaced"):
            results.write_answer(lines[0], 200, {})


def in_shell(script, folder, **options):
    """`"$@"` is the command."""
    command = ["sh", "-c", script, "sh", *COMMAND, "batch", "--threads", "1"]
    return subprocess.run(command, cwd=folder, timeout=TIMEOUT_SECONDS, **options).returncode


@posix_only
def test_stdout_as_a_file(chat_path, library, tmp_path):
    write_lines(tmp_path / "in", map(line_of, range(3)))
    script = f"""set -e
        head -n 2 in | "$@" {chat_path} /dev/stdin /dev/stdout > out
        "$@" {chat_path} in /dev/stdout >> out"""
    assert in_shell(script, tmp_path) == 0
    check_answers(tmp_path / "out", library, 3)


@posix_only
@pytest.mark.parametrize(
    "kind", ["file", "FIFO", *(pytest.param(k, marks=pytest.mark.full) for k in ("pipe", "socket"))]
)
def test_each_kind_of_stream(chat_path, tmp_path, kind):
    """A line that is malformed gives a record with no model being loaded."""
    write_lines(tmp_path / "in", ["{"])
    script = f'"$@" {chat_path} in /dev/stdout; echo 5'
    if kind == "socket":
        ours, theirs = socket.socketpair()
        with ours, theirs, ours.makefile() as reader:
            in_shell(script, tmp_path, stdout=theirs)
            theirs.close()
            (tmp_path / "out").write_text(reader.read())
    elif kind == "FIFO":
        os.mkfifo(fifo := tmp_path / "fifo")
        with ThreadPoolExecutor() as pool:
            text = pool.submit(fifo.read_text)
            batch(chat_path, tmp_path / "in", fifo)
        (tmp_path / "out").write_text(text.result() + "5\n")
    else:
        in_shell(f"({script}) {'| cat' * (kind == 'pipe')} > out", tmp_path)
    record, after = records_in(tmp_path / "out")
    assert (record["error"]["code"], after) == ("invalid_line", 5)


@posix_only
def test_stderr_cannot_share_the_file(chat_path, tmp_path):
    write_lines(tmp_path / "in.jsonl", [line_of(0)])
    assert in_shell(f'"$@" {chat_path} in.jsonl new 2> new', tmp_path) == 1
    assert "stderr goes to new too" in (tmp_path / "new").read_text()


def test_an_output_of_version_0_1(chat_path, tmp_path, monkeypatch):
    """`surefoot batch chat.gguf ...` of that version wrote it."""
    monkeypatch.chdir(tmp_path)
    source, output = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    shutil.copy(STORED / "batch-0.1.0-output.jsonl", output)
    answers = [line for line in output.read_text().splitlines() if '"error": null' in line]
    lines = (STORED / "batch-0.1.0-input.jsonl").read_text("utf-8").splitlines()
    lines.remove("{")
    source.write_bytes("\n".join(lines).replace("/v1/complete", "/v1/completions").encode())

    other = edited_copy(chat_path, tmp_path / "other.gguf")
    assert "answered by chat.gguf, not" in refusal(other, source, output)
    assert batch(shutil.copy(chat_path, "chat.gguf"), source, output).status == 0
    *kept, added = output.read_text().splitlines()
    assert (len(kept), kept) == (3, answers)
    assert (json.loads(added)["custom_id"], json.loads(added)["error"]) == ("wrong", None)
    assert "by another model" in refusal(other.replace("chat.gguf"), source, output)


def test_records_have_only_openais_keys(finished):
    for record in records_in(finished[1]):
        assert list(record) == ["id", "custom_id", "response", "error"]
        assert list(record["response"]) == ["status_code", "request_id", "body"]
        assert ChatCompletion.model_validate(record["response"]["body"]).choices
        assert Fingerprint.at_end_of(record["response"]["request_id"]).context == 2048
