"""Text files as people save them give the clean file's result."""

import json
import shutil

import pytest

from support.commands import run_command
from support.replies import text_of
from support.tiny_gguf import CHAT_TEMPLATE
from support.troubleshooting import assert_documented
from surefoot import LlamaGrammar
from surefoot.errors import GrammarError, InvalidArgumentError, SurefootError
from surefoot.llama_chat_format import Jinja2ChatFormatter
from surefoot.server.batch_files.lines import read_lines
from surefoot.server.config_file import read_config_file
from surefoot.store import convert_model


def crlf(text):
    return text.replace("\n", "\r\n")


SAME_LINES = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: crlf(text).encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "PowerShell": lambda text: crlf(f"\ufeff{text}").encode("utf-16-le"),
    "UTF-16 BE": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}
SPELLINGS = SAME_LINES | {
    "blank lines": lambda text: f"\n \n{text}\n\n".encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}
# In UTF-16, one byte of U+010A is that of a line feed.
WORD = "\u010a\u00e9\U0001f999"


@pytest.fixture(params=SPELLINGS)
def spell(request):
    return SPELLINGS[request.param]


@pytest.fixture
def save(tmp_path, spell):
    def write(name, text):
        (tmp_path / name).write_bytes(spell(text))
        return tmp_path / name

    return write


def test_a_prompt(tiny_path, spell):
    text, words = f"Say {WORD}\n\n  twice\n", ["run", tiny_path, "-q", "--temp", "0", "-n", "8"]
    clean = run_command(*words, "--no-stdin", text.rstrip("\n")).output
    assert run_command(*words, stdin=spell(text)).output == clean


def test_a_grammar(llm, save):
    path = save("g.gbnf", f'root ::= "{WORD}" end # A note\n\nend ::=\n  "!"\n')
    assert text_of(llm("Hi", grammar=LlamaGrammar.from_file(path))) == f"{WORD}!"


def test_a_schema_and_a_template_that_the_caller_has_read(llm):
    """Python's `open` leaves the mark in the text."""
    schema = crlf("\ufeff\n" + json.dumps({"const": WORD}, indent=1, ensure_ascii=False) + "\n\n")
    assert json.loads(text_of(llm("Hi", grammar=LlamaGrammar.from_json_schema(schema)))) == WORD

    def prompt(template):
        formatter = Jinja2ChatFormatter(template, eos_token="</s>", bos_token="<s>")
        return formatter(messages=[{"role": "user", "content": "Hi"}]).prompt

    assert prompt(crlf(f"\ufeff{CHAT_TEMPLATE}\n")) == prompt(CHAT_TEMPLATE)


def test_a_server_config(save):
    expected = {"port": 1, "models": [{"model": WORD}]}
    text = json.dumps(expected, indent=1, ensure_ascii=False)
    assert read_config_file(str(save("c.json", text))) == expected
    text = f"port: 1\n\nmodels:\n- model: {WORD}\n"
    assert read_config_file(str(save("c.yaml", text))) == expected


def test_a_batch(tmp_path, save):
    requests = [{"custom_id": id, "url": "/", "body": {"prompt": WORD}} for id in "ab"]
    text = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in requests)
    (clean := tmp_path / "clean.jsonl").write_bytes(text.encode())
    lines = read_lines(save("in.jsonl", text))
    assert [(line.request(), line.fault) for line in lines] == [(each, "") for each in requests]
    assert [line.id for line in lines] == [line.id for line in read_lines(clean)]


def test_names_from_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "c.json").write_text('{"port": 1}')
    assert read_config_file("~/c.json") == {"port": 1}


def test_other_encodings_are_named(tmp_path):
    (path := tmp_path / "g.gbnf").write_bytes('root ::= "\u00e9"'.encode("cp1252"))
    with pytest.raises(GrammarError, match=r"g\.gbnf.*save it in that encoding") as caught:
        LlamaGrammar.from_file(path)
    assert_documented("it is not UTF-8", str(caught.value))
    path.write_bytes("{}".encode("utf-16")[:-1])
    with pytest.raises(InvalidArgumentError, match="save it again") as caught:
        read_config_file(str(path))
    assert_documented("it is damaged UTF-16", str(caught.value))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("word", ["yes", "\u0434\u0430" * 20], ids=["Latin", "Cyrillic"])
def test_no_encoding_is_guessed_or_garbled(tiny_path, tmp_path, encoding, word):
    """Most of these are valid UTF-8 too."""
    (path := tmp_path / "file").write_bytes(f'root ::= "{word}"\n'.encode(encoding))
    for read in (LlamaGrammar.from_file, read_lines, lambda path: read_config_file(str(path))):
        with pytest.raises(SurefootError, match="no byte-order mark: save it as UTF-8"):
            read(path)
    assert "no byte-order mark" in run_command("run", tiny_path, stdin=path.read_bytes()).error


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\n", "it is empty"), ('{"port": 1,\n}', "not valid JSON.*line [12].*trailing commas")],
)
def test_a_config_that_is_not_json(tmp_path, text, cause):
    (path := tmp_path / "c.json").write_text(text)
    with pytest.raises(InvalidArgumentError, match=cause):
        read_config_file(str(path))


def test_a_batch_that_is_one_json_array(tmp_path):
    (path := tmp_path / "in.json").write_text(json.dumps([{"custom_id": "a"}], indent=1))
    assert read_lines(path)[0].fault.endswith("Put one whole request on each line")


@pytest.mark.full
@pytest.mark.parametrize("kind", ["llama", "bert"])
def test_a_checkpoints_text_files(tmp_path, kind):
    """Blank lines count in a template, and in a list of tokens."""
    from support.hf_bert import make_bert_folder
    from support.hf_models import make_llama_folder

    folder = {"llama": make_llama_folder, "bert": make_bert_folder}[kind](tmp_path / "tiny")
    if kind == "bert":
        (folder / "tokenizer.json").unlink()
    expected = convert_model(folder, tmp_path / "clean.gguf", progress=False).read_bytes()
    for name, spell in SAME_LINES.items():
        copy = shutil.copytree(folder, tmp_path / name / folder.name)
        for path in copy.iterdir():
            if path.suffix != ".safetensors":
                path.write_bytes(spell(path.read_text("utf-8")))
        converted = convert_model(copy, tmp_path / "other.gguf", progress=False)
        assert converted.read_bytes() == expected, name
