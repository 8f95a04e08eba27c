"""Pictures on the command line. Each reply is held to the library's for the same pictures."""

import json
import sys

import pytest
from cli_models import GREEDY, as_printed
from cli_process import terminal

from support.commands import run_command
from support.doctor import doctor, doctor_output, only_finding
from support.pictures import asking, encoded, noise
from support.projector_files import tower
from support.tiny_vision import write_seeing_model
from surefoot import Llama
from surefoot.cli.pictures import mentioned_in

ONE, TWO = noise(seed=1), noise(seed=2)


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "no-ollama"))
    monkeypatch.chdir(tmp_path)
    ONE.save("one.png")
    TWO.save("the other.png")
    return tmp_path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return write_seeing_model(tmp_path_factory.mktemp("seeing"))


@pytest.fixture(scope="module")
def reply(files):
    with Llama(files[0], device="cpu") as llm:

        def reply(*messages):
            turns = [
                {"role": "assistant", "content": m} if isinstance(m, str) else m for m in messages
            ]
            response = llm.create_chat_completion(turns, temperature=0, max_tokens=8)
            return response["choices"][0]["message"]["content"]

        assert len({reply(asking(*each, "What?")) for each in ([], [ONE], [TWO], [ONE, TWO])}) == 4
        yield reply


@pytest.mark.parametrize(
    ("words", "stdin", "parts"),
    [
        (["--image", "one.png", "--image", "the other.png", "What?"], b"", [ONE, TWO, "What?"]),
        (["--image", "one.png", "the other.png", "What?"], b"", [ONE, TWO, "What?"]),
        (["./one.png,./the other.png What?"], b"", [ONE, TWO, ", What?"]),
        (["--image", "the other.png", "What?"], encoded(ONE), [ONE, TWO, "What?"]),
        (["What is ./the other.png?"], b"", [TWO, "What is?"]),
        (["--image", "one.png"], b"", [ONE]),
        (["What?"], b"./one.png", ["./one.png\n\nWhat?"]),
        ([], b"GIF89a is old", ["GIF89a is old"]),
    ],
    ids=[
        "flags",
        "a glob",
        "commas",
        "stdin",
        "a path",
        "no text",
        "a piped path",
        "piped text like a picture",
    ],
)
def test_ways_to_give_pictures(words, stdin, parts, files, reply):
    outcome = run_command("run", files[0], *GREEDY, *words, stdin=stdin)
    assert outcome.output == as_printed(reply(asking(*parts)))


def test_a_bad_picture_is_named_before_the_model_is_looked_for(work):
    (work / "notes.png").write_text("%PDF-1.7")
    assert (
        "'absent.png': No such file" in run_command("run", "x.gguf", "--image", "absent.png").error
    )
    error = run_command("run", "x.gguf", "--image", "notes.png").error
    assert "'notes.png'" in error
    assert "a PDF document" in error
    assert "picture on stdin" in run_command("run", "x.gguf", stdin=encoded(ONE)[:20]).error


def test_no_picture_is_dropped_without_a_word(files, tiny_path):
    def run(*words):
        return run_command("run", *words, *GREEDY)

    assert "cannot see: no projector came" in run(tiny_path, "--image", "one.png").error
    assert "--no-mmproj" in run(files[0], "--no-mmproj", "--image", "one.png").error
    assert "leave out --raw" in run(files[0], "--raw", "--image", "one.png").error
    blind = run(files[0], "--no-mmproj", "See ./one.png")
    assert "Only the name of ./one.png is sent" in blind.stderr
    assert blind.output == run_command("run", files[0], *GREEDY, stdin=b"See ./one.png").output
    assert "no picture at ./won.png" in run(files[0], "See ./won.png").stderr


@pytest.mark.skipif(sys.platform == "win32", reason="these are other systems' terminals")
@pytest.mark.parametrize(
    ("typed", "text", "names"),
    [
        (r"Say {}/the\ other.png ", "Say", ["the other.png"]),  # macOS
        ("'{0}/the other.png' '{0}/one.png' Which?", "Which?", ["the other.png", "one.png"]),
        ('Is "{}/the other.png" red?', "Is red?", ["the other.png"]),
        ("file://{}/the%20other.png", "", ["the other.png"]),  # KDE
        (r"'{}/Al'\''s 9.41.JPG'", "", ["Al's 9.41.JPG"]),  # GNOME
        ("Compare ./one.png, ~/one.png.\nWell?", "Compare,.\nWell?", ["one.png", "one.png"]),
        ("Rename one.png or ./one.png.bak", None, []),
        ("See https://example.com/one.png", None, []),
    ],
)
def test_paths_as_terminals_write_them(typed, text, names, work, monkeypatch):
    monkeypatch.setenv("HOME", str(work))
    (work / "Al's 9.41.JPG").touch()
    found = mentioned_in(typed.format(work))
    assert [work / path for path in found.paths] == [work / name for name in names]
    assert (found.text, found.missing) == (typed if text is None else text, [])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_chat_keeps_its_pictures_when_it_is_saved(files, reply, work):
    said = [asking(ONE, "What?")]
    said += [reply(*said), asking(TWO, ONE, "And?")]
    said += [reply(*said), asking("Why?")]
    model = work / "alone" / "see.gguf"  # Only what was saved can lead to its projector.
    model.parent.mkdir()
    model.write_bytes(files[0].read_bytes())
    flags = ("--mmproj", files[1], "--image", "one.png", *GREEDY)
    with terminal("run", model, *flags, pipe_stdout=True) as chat:
        assert "has 1 picture: 'one.png'" in chat.read_until(">>> ")
        chat.enter("What?")
        assert "No such file" in chat.enter("/image absent.png")
        assert "has 1 picture" in chat.enter(r"/image the\ other.png")
        assert "Added the picture" in chat.enter(f"{work}/one.png And?")
        assert "not saved" not in chat.enter("/save kept")
        assert "> [picture] [picture]" in chat.enter("/load kept")
        chat.type("/bye\n")
        assert chat.process.stdout.read().decode() == as_printed(said[1]) + as_printed(said[3])
    (work / "one.png").unlink()
    assert run_command("run", "kept", "Why?").output == as_printed(reply(*said))
    assert "# The next message has pictures" in run_command("show", "kept").output


def test_a_projector_is_described_and_is_no_model(files):
    model, projector = files
    assert "is a projector (mmproj)" in run_command("run", projector, "Hi").error
    described = json.loads(run_command("inspect", projector, "--json").output)
    assert described["tower"] == {
        "kind": "idefics3", "layers": 2, "width": 32, "image_size": 32, "patch_size": 4,
        "model_width": json.loads(run_command("inspect", model, "--json").output)["width"],
        "has_audio": False,
    }  # fmt: skip
    assert "a projector (mmproj)" in run_command("inspect", projector).output
    assert f"with {projector}" in run_command("inspect", model).output


def test_the_doctor_says_whether_a_model_sees(files, monkeypatch):
    monkeypatch.setattr("surefoot.cli.doctor.surroundings._version_of", lambda _: None)
    status, text = doctor_output(files[0], "--device", "cpu")
    assert status == 0
    assert f"with {files[1]}" in text
    assert "pictures need Pillow" in text


@pytest.mark.full
def test_the_doctor_explains_a_projector_that_cannot_serve(work):
    model, projector = write_seeing_model(work / "own")
    assert doctor(model, "--device", "cpu")["others"] == []
    projector.write_bytes(tower()[:-999])
    report = doctor(model, "--device", "cpu")
    assert f"{projector} cannot serve" in only_finding(report, "warning", "model")
    report = doctor(model, "--device", "cpu", "--mmproj", projector)
    assert "cannot be the projector" in only_finding(report, "error", "model")
    report = doctor(model, "--device", "cpu", "--mmproj", "acme/eyes")
    assert "has not been downloaded" in only_finding(report, "error", "model")
