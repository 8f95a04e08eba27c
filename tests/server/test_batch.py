"""`surefoot batch` on this machine."""

import re
import signal

import psutil
import pytest
from batch_files import check_answers, line_of, records_in, run_batch, start_batch, write_lines
from response_shapes import checked
from server_process import Hooks, eventually, is_gone

from support.commands import run_command
from surefoot.errors import InvalidArgumentError
from surefoot.server.batch_files.lines import read_lines


def test_bad_lines_are_reported_and_the_rest_done(chat_path, library, tmp_path):
    lines = [
        line_of(0),
        "{",
        "",
        line_of(1, custom_id="r0"),
        line_of(2, url="/v1/images"),
        line_of(3, body={"messages": 5}),
        line_of(4, url="/v1/completions", body={"prompt": "1" * 3000}),
        line_of(5, url="/v1/completions", body={"prompt": "a", "max_tokens": 2, "stream": True}),
        line_of(6, url="/v1/embeddings", body={"input": ["a", "b"]}),
        "[]",
    ]
    source, output = write_lines(tmp_path / "in.jsonl", lines), tmp_path / "out.jsonl"
    status, stderr = run_batch(chat_path, source, output)
    assert status == 1
    assert sorted(map(int, re.findall(r"warning: line (\d+): ", stderr))) == [2, 4, 5, 6, 7, 10]
    assert "9 of 9 lines done" in stderr
    assert "6 of 9 lines failed" in stderr
    records = records_in(output)
    failed = {each["error"]["line"]: each for each in records if each["error"]}
    assert failed[7]["error"]["code"] == "context_length_exceeded"
    assert (failed[7]["custom_id"], failed[7]["response"]["status_code"]) == ("r4", 400)
    bodies = {r["custom_id"]: r["response"]["body"]["object"] for r in records if not r["error"]}
    assert bodies == {"r0": "chat.completion", "r5": "text_completion", "r6": "list"}

    write_lines(source, [*lines[:1], *map(line_of, (1, 2)), *lines[7:9]])
    status, stderr = run_batch(chat_path, source, output)
    assert status == 0
    assert "3 of 5 lines are answered already" in stderr
    assert records_in(output)[:3] == [each for each in records if not each["error"]]
    assert len(records_in(output)) == 5


@pytest.mark.full
def test_responses_are_answered_and_resumed(chat_path, tmp_path):
    body = {"input": "Hi", "max_output_tokens": 4, "ignore_eos": True, "keep_alive": 0}
    bodies = [body, body | {"truncation": "auto"}, body | {"previous_response_id": "resp_1"}]
    lines = [line_of(n, url="/v1/responses", body=each) for n, each in enumerate(bodies)]
    source, output = write_lines(tmp_path / "in.jsonl", lines), tmp_path / "out.jsonl"
    status, stderr = run_batch(chat_path, source, output)
    assert (status, "No responses are kept here" in stderr) == (1, True)
    answers = [
        checked(each["response"]["body"]) for each in records_in(output) if not each["error"]
    ]
    assert [(each["usage"]["output_tokens"], each["store"]) for each in answers] == [(4, False)] * 2

    write_lines(source, [*lines[:2], line_of(2)])
    status, stderr = run_batch(chat_path, source, output, "--ctx-size", 1024)
    assert (status, "could differ in one of 1024" in stderr) == (1, True)
    status, stderr = run_batch(chat_path, source, output)
    assert (status, "2 of 3 lines are answered already" in stderr) == (0, True)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_batch_that_was_stopped_resumes(chat_path, library, tmp_path, ending):
    """The first run also outlives a worker."""
    source = write_lines(tmp_path / "in.jsonl", map(line_of, range(200)))
    output, hooks = tmp_path / "out.jsonl", Hooks(tmp_path)
    with (
        hooks.set("hold", 20) as hold,
        start_batch(chat_path, source, output, **hooks.variables) as process,
    ):
        hooks.wait_until_held()
        [first] = tmp_path.glob("held-*")
        (draft := tmp_path / "draft").write_text("0")
        draft.replace(hold)  # So that the next worker finishes nothing more.
        psutil.Process(int(first.name.removeprefix("held-"))).kill()
        assert any("killed by SIGKILL" in line for line in process.stderr)
        hooks.wait_until_held(2)
        workers = psutil.Process(process.pid).children()
        process.send_signal(ending)
        assert "Traceback" not in process.stderr.read()
    eventually(lambda: all(is_gone(worker.pid) for worker in workers))
    kept = output.read_bytes()
    assert 0 < kept.count(b"\n") < 200
    output.write_bytes(kept + kept[:50])

    assert run_batch(chat_path, source, output, "--quiet") == (0, "")
    assert output.read_bytes().startswith(kept)
    check_answers(output, library, 200)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    """In UTF-16, one byte of U+010A is that of a line feed."""
    lines = [line_of(0).replace("Number", "\u010a \u00e9"), "", line_of(1)]
    (plain := tmp_path / "plain.jsonl").write_bytes("\n".join(lines).encode())
    text = "\ufeff" + "".join(f"{line}\r\n" for line in lines)
    (saved := tmp_path / "saved.jsonl").write_bytes(text.encode(encoding))
    assert read_lines(saved) == read_lines(plain)
    assert [(line.number, line.fault) for line in read_lines(saved)] == [(1, ""), (3, "")]


def test_other_encodings_are_named(tmp_path):
    (source := tmp_path / "in.jsonl").write_bytes('{"custom_id": "\u00e9"}'.encode("cp1252"))
    assert "not UTF-8" in read_lines(source)[0].fault
    source.write_bytes(line_of(0).encode("utf-16")[:-1])
    with pytest.raises(InvalidArgumentError, match="damaged UTF-16"):
        read_lines(source)
    source.write_bytes(line_of(0).encode("utf-16-le"))
    with pytest.raises(InvalidArgumentError, match="UTF-16 with no byte-order mark"):
        read_lines(source)


def test_a_completion_needs_a_prompt_and_errors_stay_text(chat_path, tmp_path):
    hostile = "\x1b]0;title\x07\x9b2J"
    lines = [
        line_of(0, url="/v1/completions", body={"max_tokens": 2}),
        line_of(1, url="/v1/completions"),  # It has messages.
        line_of(2, body={"messages": [{"role": "user", "content": [{"type": hostile}]}]}),
        line_of(3, custom_id=hostile, body={"messages": [], "logit_bias": {hostile: 1}}),
    ]
    source, output = write_lines(tmp_path / "in.jsonl", lines), tmp_path / "out.jsonl"
    result = run_command("batch", chat_path, source, output, "--threads", 1)
    assert "4 of 4 lines failed" in result.stderr
    errors = {each["error"]["line"]: each["error"]["message"] for each in records_in(output)}
    assert "prompt" in errors[1]
    assert "/v1/chat/completions" in errors[2]
    assert r"\x1b]0;title" in result.stderr
    assert (result.stderr + output.read_text()).replace("\n", "").isprintable()


def test_a_model_that_does_not_load(tmp_path):
    source = write_lines(tmp_path / "in.jsonl", [line_of(0)])
    status, stderr = run_batch(source, source, tmp_path / "out.jsonl")
    assert status == 1
    assert re.fullmatch(r"surefoot: error: Cannot load .*\n", stderr)


def test_an_input_without_requests(chat_path, tmp_path):
    source = write_lines(tmp_path / "in.jsonl", ["", " "])
    status, stderr = run_batch(chat_path, source, tmp_path / "out.jsonl")
    assert (status, stderr) == (0, f"surefoot: warning: {source} holds no requests\n")
