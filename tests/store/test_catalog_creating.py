"""Modelfiles, blobs, and the models that are made of them."""

import hashlib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.hf_models import make_llama_folder
from support.hub_server import folder_contents
from support.split_gguf import write_parts
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import InvalidArgumentError, ModelFileError, ModelNotFoundError
from surefoot.store import catalog
from surefoot.store.catalog import Modelfile, Recipe, parse_modelfile, print_modelfile

TEXT = '''\
# A comment
from llama3.2:1b
ADAPTER ./my adapter.gguf
PARAMETER temperature 0.5
  parameter Top_K 3
PARAMETER stop "<|end|>"
PARAMETER stop User:
PARAMETER use_mmap False

SYSTEM """You say "Arr".
# And this is no comment.
"""
MESSAGE user Is it #1?
MESSAGE assistant "Yes,
it is"
TEMPLATE """{{ .Prompt }} """
LICENSE Mine'''


def upload(data):
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    with catalog.BlobWriter(digest) as blob:
        blob.write(data[:100])
        blob.write(data[100:])
    return digest


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n")])
def test_a_modelfile(text):
    modelfile = Modelfile(
        template="{{ .Prompt }} ",
        system='You say "Arr".\n# And this is no comment.\n',
        messages=(
            {"role": "user", "content": "Is it #1?"},
            {"role": "assistant", "content": "Yes,\nit is"},
        ),
        parameters={
            "temperature": 0.5,
            "top_k": 3,
            "stop": ["<|end|>", "User:"],
            "use_mmap": False,
        },
        licenses=("Mine",),
    )
    recipe = Recipe("llama3.2:1b", modelfile, ("./my adapter.gguf",))
    assert parse_modelfile(text) == recipe == parse_modelfile(print_modelfile(recipe))


@given(st.text('a "#\n', min_size=1).filter(lambda text: '"""' not in text))
def test_any_text_is_printed_so_that_it_is_read_back(text):
    recipe = Recipe("a", Modelfile(system=text, parameters={"stop": [text]}))
    assert parse_modelfile(print_modelfile(recipe)) == recipe


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("SYSTME Hi", "'SYSTME' is no instruction. Did you mean SYSTEM"),
        ("PARAMETER temprature 1", "Did you mean temperature"),
        ("PARAMETER top_k 0.5", "top_k must be a whole number"),
        ("PARAMETER temperature nan", "must be a number"),
        ("PARAMETER seed", "no value"),
        ("MESSAGE robot Hi", "role"),
        ('SYSTEM """Hi\nthere', "never closed"),
    ],
)
def test_a_faulty_line_is_named(line, words):
    with pytest.raises(InvalidArgumentError, match=f"Line 3 of the Modelfile: .*{words}"):
        parse_modelfile(f"FROM a\n\n{line}\n")


def test_a_blob_appears_whole_or_not_at_all(world, weights):
    digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
    with pytest.raises(InvalidArgumentError, match="mismatch"), catalog.BlobWriter(digest) as blob:
        blob.write(weights[:-1])
    with suppress(KeyError), catalog.BlobWriter(digest) as blob:
        blob.write(weights)
        raise KeyError
    assert (catalog.has_blob(digest), world.held()) == (False, [])
    assert catalog.has_blob(upload(weights))
    with pytest.raises(InvalidArgumentError, match="no digest"):
        catalog.has_blob("sha256:../../names.lock")


def test_a_new_model_adds_to_its_source(world, weights):
    first = Modelfile(system="Arr", parameters={"top_k": 1, "seed": 1})
    catalog.create("a", first, files={"m.gguf": upload(weights)})
    template = "Q: {{ .Prompt }} ({{ .System }})"
    second = Modelfile(template=template, parameters={"seed": 2, "num_ctx": 256})
    entry = catalog.create("me/b:1", second, source="A:latest")
    assert entry.modelfile.parameters == {"top_k": 1, "seed": 2, "num_ctx": 256}
    catalog.remove("a")
    with Llama("me/b:1", device="cpu", n_threads=1) as llm:
        reply = llm.create_chat_completion([{"role": "user", "content": "Hi"}], max_tokens=4)
        expected = llm("Q: Hi (Arr)", max_tokens=4)
        assert reply["choices"][0]["message"]["content"] == expected["choices"][0]["text"]
        assert reply["usage"]["prompt_tokens"] == expected["usage"]["prompt_tokens"]
        assert llm.n_ctx() == 256


@pytest.mark.full
def test_uploaded_parts_and_safetensors(world, tmp_path):
    parts = write_parts(TinyModel("F32", SMALL), tmp_path, [4, 4])
    uploads = {
        "split": {part.name: part.read_bytes() for part in parts},
        "converted": folder_contents(make_llama_folder(tmp_path / "tiny")),
    }
    for name, files in uploads.items():
        catalog.create(name, files={file: upload(data) for file, data in files.items()})
        Llama(name, device="cpu", n_threads=1).close()
        catalog.remove(name)
    assert world.held() == []


def test_what_cannot_be_created_changes_nothing(world, weights, tiny_path):
    kept = catalog.create("a", files={"m.gguf": upload(weights)})
    for error, name, keywords in [
        (ModelNotFoundError, "a", {"source": str(tiny_path)}),
        (ModelNotFoundError, "a", {"files": {"m.gguf": "sha256:" + "0" * 64}}),
        (ModelFileError, "a", {"files": {"m.gguf": upload(b"text")}}),
        (InvalidArgumentError, "a", {"source": "a", "modelfile": Modelfile(template="{{ if }}")}),
        (InvalidArgumentError, "a", {}),
        *((InvalidArgumentError, name, {"source": "a"}) for name in ("../b", "b.gguf", "b\n", "")),
    ]:
        with pytest.raises(error):
            catalog.create(name, **keywords)
    assert catalog.entries() == [kept]


def test_a_model_whose_file_has_gone_says_so(world, weights):
    (path := world.work / "own.gguf").write_bytes(weights)
    catalog.create_from("mine", Recipe("./own.gguf"), world.work)
    path.unlink()
    with pytest.raises(ModelFileError, match=r"own\.gguf, which is gone"):
        catalog.resolve("mine")
    assert world.registry.requests == []
    assert catalog.remove("mine").freed == 0


def test_a_path_that_holds_no_model_hides_no_name(world, tiny_path):
    catalog.create_from("pirate", Recipe(str(tiny_path)), world.work)
    (world.work / "pirate").write_text("FROM x")
    assert catalog.resolve("pirate").origin == "created"
    assert catalog.create_from("parrot", Recipe("pirate"), world.work).path == tiny_path
    (world.work / "parrot").mkdir()
    assert catalog.resolve("parrot").origin == "created"
    (world.work / "parrot" / "m.gguf").write_bytes(tiny_path.read_bytes())
    assert catalog.resolve("parrot").origin == "path"


def test_a_download_and_a_created_model_never_replace_each_other_unsaid(world, tiny_path):
    world.registry.add("library/tiny:1b", model=tiny_path.read_bytes())
    pulled = catalog.pull("tiny:1b")
    catalog.create_from("mine", Recipe(str(tiny_path)), world.work)
    with pytest.raises(InvalidArgumentError, match="that you downloaded"):
        catalog.copy("mine", "tiny:1b")
    assert catalog.create("tiny:1b", Modelfile(system="Arr"), source="tiny:1b").path == pulled.path
    with pytest.raises(InvalidArgumentError, match="that you created"):
        catalog.pull("tiny:1b", update=True)


def test_adapters_are_told_from_models_and_count_once(world, tiny_path):
    TinyAdapter(TinyModel("F32", SMALL)).write(world.work / "a.gguf")
    (inner := world.work / "inner").mkdir()
    catalog.create_from("one", Recipe(str(tiny_path), adapters=("a.gguf",)), world.work)
    again = catalog.create_from("two", Recipe("one", adapters=("../a.gguf",)), inner)
    assert len(again.adapters) == 1
    for recipe in (Recipe("./a.gguf"), Recipe("one", adapters=(str(tiny_path),))):
        with pytest.raises(InvalidArgumentError, match="an adapter"):
            catalog.create_from("bad", recipe, world.work)
    (world.work / "a.gguf").unlink()
    assert {each.name for each in catalog.leftovers() if each.origin == "orphan"} == {"one", "two"}
