"""Converting BERT and sentence-transformers checkpoints."""

import shutil

import gguf
import numpy as np
import pytest
from store_checks import Converted, edited_weights, raises_one_line

from support.decoding import open_context
from support.hf_bert import add_modules, encoded_by_transformers, make_bert_folder
from support.hf_models import edit_json
from support.texts import VARIED
from support.tiny_bert import hidden_states
from surefoot import Llama
from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.store import convert_model

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_bert_folder(tmp_path_factory.mktemp("bert") / "bert")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "bert")


def tokens_of(folder, texts):
    vocabulary = Llama(convert_model(folder, progress=False), vocab_only=True)
    return [vocabulary.tokenize(text, special=True) for text in texts]


@pytest.mark.parametrize(
    "settings",
    [{}, {"lowercase": False}, {"kind": "BertForMaskedLM"}, {"kind": "BertForPreTraining"}],
    ids=str,
)
def test_the_result_computes_what_transformers_does(tmp_path, settings):
    folder = make_bert_folder(tmp_path / "bert", **settings)
    texts = [*VARIED, "The [MASK] is Blue [SEP]"]
    ids, states = encoded_by_transformers(folder, texts)
    assert tokens_of(folder, texts) == ids
    got = hidden_states(
        open_context(convert_model(folder, weight_format="f32", progress=False)), *ids
    )
    np.testing.assert_allclose(got, np.concatenate(states), atol=0.005)


def test_old_checkpoints_convert_alike(folder):
    expected = Converted(folder)
    with edited_weights(folder) as weights:
        for name in [name for name in weights if "LayerNorm" in name]:
            weights[name.replace("weight", "gamma").replace("bias", "beta")] = weights.pop(name)
        weights["embeddings.position_ids"] = np.arange(512)[None]
    (folder / "tokenizer.json").unlink()
    converted = Converted(folder)
    assert converted.metadata == expected.metadata
    np.testing.assert_equal(converted.tensors, expected.tensors)


def test_names_and_types_are_those_of_llama_cpp(folder):
    converted = Converted(folder, "q8_0")
    known = {gguf.TENSOR_NAMES[kind] for kind in gguf.MODEL_TENSORS[gguf.MODEL_ARCH.BERT]}
    known = {name.format(bid=block) for name in known for block in range(2)}
    assert {name.rpartition(".")[0] for name in converted.types} <= known
    tables = [converted.types[f"{name}.weight"] for name in ("token_types", "position_embd")]
    assert (converted.types["token_embd.weight"], tables) == ("Q8_0", ["F32", "F32"])
    assert [converted.types[f"blk.1.attn_{part}.weight"] for part in "kv"] == ["Q8_0", "F16"]
    assert converted.metadata["bert.attention.causal"] is False
    assert "bert.pooling_type" not in converted.metadata
    assert converted.vocabulary["token_type_count"] == 2
    assert {"[CLS]", "\u2581the", "ing"} <= set(converted.vocabulary["tokens"])


@pytest.mark.parametrize(
    "settings",
    [
        {"strip_accents": False},
        {"do_lower_case": False},
        {"do_lower_case": False, "strip_accents": True},
    ],
    ids=str,
)
def test_the_tokenizer_config_overrules_as_in_transformers(folder, settings):
    before = tokens_of(folder, VARIED)
    edit_json(folder / "tokenizer_config.json", **settings)
    assert before != tokens_of(folder, VARIED) == encoded_by_transformers(folder, VARIED)[0]


def test_sentence_transformers_can_lower_the_case(tmp_path):
    folder = make_bert_folder(tmp_path / "bert", lowercase=False)
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true}')
    assert tokens_of(folder, ["The Café"]) == encoded_by_transformers(folder, ["the café"])[0]


@pytest.mark.parametrize(
    ("config", "pooling"),
    [
        ({"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}, "MEAN"),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, "CLS"),
        ({"pooling_mode_lasttoken": True}, "LAST"),
        ({"pooling_mode": "cls"}, "CLS"),
        ({"pooling_mode": ["mean"]}, "MEAN"),
    ],
)
def test_pooling(folder, config, pooling):
    Converted(folder)  # What is cached must not outlast the change.
    add_modules(folder, config, "Normalize")
    assert Converted(folder).metadata["bert.pooling_type"] == gguf.PoolingType[pooling]


@pytest.mark.parametrize(
    ("config", "after", "phrase"),
    [
        ({"pooling_mode_max_tokens": True}, [], "max_tokens"),
        ({"pooling_mode": ["cls", "mean"]}, [], "cls and mean"),
        ({"pooling_mode": "cls"}, ["LayerNorm"], "LayerNorm"),
        ({"pooling_mode": "cls"}, ["Normalize", "Dense"], "Dense module after a Normalize"),
    ],
)
def test_other_modules_are_refused(folder, config, after, phrase):
    add_modules(folder, config, *after)
    with raises_one_line(UnsupportedModelError, phrase):
        convert_model(folder)


def test_damaged_modules_are_named(folder):
    add_modules(folder, {})
    shutil.rmtree(folder / "1_Pooling")
    with raises_one_line(ModelFileError, "lacks 1_Pooling/config.json"):
        convert_model(folder)
    (folder / "modules.json").write_text("[1]")
    with raises_one_line(ModelFileError, "modules.json is damaged"):
        convert_model(folder)


@pytest.mark.parametrize(
    ("file", "changes", "phrase"),
    [
        ("config.json", {"hidden_act": "relu"}, "relu"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"architectures": ["BertForTokenClassification"]}, "whose head"),
        ("tokenizer.json", {"normalizer": {"type": "NFKC"}}, "NFKC"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ("tokenizer_config.json", {"tokenize_chinese_chars": False}, "tokenize_chinese_chars"),
    ],
)
def test_variants_are_refused(folder, file, changes, phrase):
    edit_json(folder / file, **changes)
    with raises_one_line(UnsupportedModelError, file, phrase):
        convert_model(folder)
