"""llama.cpp tokenizes as Surefoot does, from the files of either."""

import json
import random
import re
import subprocess
import sys
import unicodedata

import gguf
import pytest

from support.hf_tokenizers import FAMILIES, convert_vocabulary, save_tokenizer, write_unsplit_bpe
from support.peer import in_peer
from support.shared_data import llama_cpp_source, vocabulary_cases
from support.texts import PROSE, VARIED
from surefoot import Llama
from surefoot.text.pretokenizers import PRE_TOKENIZERS

pytestmark = pytest.mark.full

_CHARACTERS = " \n\t./`$^~|_<>(,1\u2014\u2019"
_FRAGMENTS = [*_CHARACTERS, "  ", "\r\n", "'s", "'LL", "2345", " the", "ing", "Sky", "OK"]
_BEYOND_ASCII = ["é", "中文", " Привет", "。", "\u00a0", "🦙", "e\u0301", "नमस्ते", "²", "かな"]


def random_texts(fragments):
    rng = random.Random(0)
    return ["".join(rng.choices(fragments, k=rng.randint(1, 12))) for _ in range(300)]


SIMPLE_TEXTS = [PROSE, *random_texts(_FRAGMENTS)]
TEXTS = [*SIMPLE_TEXTS, *VARIED, *random_texts(_FRAGMENTS + _BEYOND_ASCII)]


def fair_texts(pre):
    """Those on which llama.cpp's patterns are true to the published ones."""
    if pre == "deepseek-llm":  # It keeps digits together, which the real merges never join.
        return [re.sub(r"(?<=\d)\d+", "", text) for text in SIMPLE_TEXTS]
    # It knows the case only of ASCII letters.
    return SIMPLE_TEXTS if r"\p{Lu}" in PRE_TOKENIZERS[pre].patterns[0] else TEXTS


def tokenize_each(Llama, cases):
    results = []
    for path, texts in cases:
        # We refuse these unless told what llama.cpp assumes.
        is_unknown = path.name in ("default", "ggml-vocab-aquila.gguf")
        overrides = {"tokenizer.ggml.pre": "default"} if is_unknown else None
        llm = Llama(str(path), vocab_only=True, verbose=False, kv_overrides=overrides)
        results.append([llm.tokenize(text.encode(), False, True) for text in texts])
    return results


def assert_alike(cases):
    ours, theirs = tokenize_each(Llama, cases), in_peer(tokenize_each, cases)
    differing = {}
    for (path, texts), our_ids, ids in zip(cases, ours, theirs, strict=True):
        if found := [text for text, a, b in zip(texts, our_ids, ids, strict=True) if a != b]:
            differing[path.name] = min(found, key=len)
    assert differing == {}


@pytest.fixture(scope="module")
def source():
    return llama_cpp_source()


def test_every_name_of_a_pre_tokenizer(tmp_path):
    assert_alike(
        [(write_unsplit_bpe(tmp_path / name, name), fair_texts(name)) for name in PRE_TOKENIZERS]
    )


def test_real_vocabularies(source):
    # llama.cpp strips accents by a table that drops most of each Korean syllable.
    paths = [path for path in source.glob("models/ggml-vocab-*.gguf") if "bge" not in path.name]
    # It does not recognise this one, which names no pre-tokenizer, and it composes no text.
    paths.remove(source / "models/ggml-vocab-gpt-neox.gguf")
    assert len(paths) > 15
    composed = [unicodedata.normalize("NFC", text) for text in TEXTS]
    composing = ("qwen2", "qwen35", "mpt", "command-r")
    assert_alike([(path, composed if path.stem.endswith(composing) else TEXTS) for path in paths])


def test_the_cases_that_come_with_real_vocabularies(source):
    inputs = list(source.glob("models/ggml-vocab-*.gguf.inp"))
    assert len(inputs) > 10
    for path in inputs:
        name = path.name.removeprefix("ggml-vocab-").removesuffix(".gguf.inp")
        # Qwen 3.5's cases leave combining accents as they are, which transformers does not.
        overrides = {"tokenizer.ggml.normalizer.nfc": False} if name == "qwen35" else None
        ours = Llama(path.with_suffix(""), vocab_only=True, kv_overrides=overrides)
        cases, expected = vocabulary_cases(name)
        assert [ours.tokenize(text, add_bos=False) for text in cases] == expected, name


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """For each family: its folder, our file, and texts that have its added tokens."""
    root, families = tmp_path_factory.mktemp("families"), {}
    for family, (_, architecture, _) in FAMILIES.items():
        added = save_tokenizer(family, root / family).get_added_vocab()
        path = convert_vocabulary(root / family, root / f"{family}.gguf", architecture)
        texts = [f"a{token} \nb".replace("▁", " ") for token in added]
        families[family] = root / family, path, SIMPLE_TEXTS + texts
    return families


def test_converted_vocabularies(converted):
    # llama.cpp strips spaces around special tokens by the model's name alone.
    fair = {
        "phi4": SIMPLE_TEXTS,
        "phi3-keeping-spaces": SIMPLE_TEXTS,
        "deepseek": fair_texts("deepseek-llm"),
    }
    assert_alike([(path, fair.get(name, texts)) for name, (_, path, texts) in converted.items()])


# Only the vocabulary's half. The converter knows pre-tokenizers by the hashes of published ones.
_CONVERT = """
import json, sys
from pathlib import Path
source, jobs = sys.argv[1], json.loads(sys.argv[2])
sys.path.insert(0, source)
import convert_hf_to_gguf as converter
import gguf
for folder, name in jobs.items():
    kind = converter.get_model_class(name)
    model = kind.__new__(kind)
    model.dir_model = Path(folder)
    model.hparams = json.loads(Path(folder, "config.json").read_text())
    model.is_mistral_format, model.origin_hf_arch = False, name
    model.get_vocab_base_pre = lambda _: "unknown"
    model.gguf_writer = writer = gguf.GGUFWriter(f"{folder}.theirs", "none")
    model.set_vocab()
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
"""
_CLASSES = {
    "qwen3": "Qwen3ForCausalLM",
    "qwen35": "Qwen3_5ForCausalLM",
    "gpt-oss": "GptOssForCausalLM",
    "mistral3": "MistralForCausalLM",
    "granite": "GraniteForCausalLM",
    "gemma": "Gemma2ForCausalLM",
    "gemma4": "Gemma4ForConditionalGeneration",
    "phi3": "Phi3ForCausalLM",
}


def described(path):
    fields = gguf.GGUFReader(path).fields
    keys = "model tokens merges bos_token_id eos_token_id token_type"
    names = {key: f"tokenizer.ggml.{key}" for key in keys.split()}
    found = {key: fields[name].contents() for key, name in names.items() if name in fields}
    # Readers treat these two alike.
    unknown, control = gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL
    found["token_type"] = [control if each == unknown else each for each in found["token_type"]]
    return found


def test_against_llama_cpps_converter(source, converted):
    jobs = {str(converted[family][0]): name for family, name in _CLASSES.items()}
    command = [sys.executable, "-I", "-c", _CONVERT, source, json.dumps(jobs)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-2000:]
    for family in _CLASSES:
        folder, path, _ = converted[family]
        ours, theirs = described(path), described(f"{folder}.theirs")
        if family == "gemma4":  # It leaves out the spare rows.
            ours |= {key: ours[key][:-2] for key in ("tokens", "token_type")}
        assert ours == theirs, family
