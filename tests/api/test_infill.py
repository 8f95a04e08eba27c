"""`suffix` asks for the text in between."""

import pytest

from support.hf_models import make_llama_folder
from support.replies import finish_of
from support.tiny_gguf import END_OF_TEXT, SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import UnsupportedFeatureError
from surefoot.store import convert_model

PRE, SUF, MID, PAD = 296, 297, 298, 299
IDS = {"fim_pre": PRE, "fim_suf": SUF, "fim_mid": MID, "fim_pad": PAD}
OLD_IDS = {"prefix": PRE, "suffix": SUF, "middle": MID}


def load(folder, texts=("w", "x", "y", "z"), ids=None, adds_bos=False, **options):
    named = {f"tokenizer.ggml.{name}_token_id": id for name, id in (ids or {}).items()}
    model = TinyModel("F32", SMALL, metadata=named | {"tokenizer.ggml.add_bos_token": adds_bos})
    model.metadata["tokenizer.ggml.tokens"][PRE:] = [f"<{text}>" for text in texts]
    model.metadata["tokenizer.ggml.token_type"][PRE:] = [3] * 4
    del model.metadata["tokenizer.ggml.merges"][-4:]
    return Llama(model.write(folder / "m.gguf"), device="cpu", **options)


def prompt_of(llm, *arguments):
    llm(*arguments, max_tokens=1)
    return llm.eval_tokens


@pytest.mark.parametrize(
    "markers",
    [
        {"ids": IDS},
        {"ids": OLD_IDS},
        {"texts": ["|fim_prefix|", "|fim_suffix|", "|fim_middle|", "|fim_pad|"]},
        {"texts": ["fim_prefix", "fim_suffix", "fim_middle", "fim_pad"]},
    ],
    ids=str,
)
def test_the_markers_are_found(tmp_path, markers):
    assert prompt_of(load(tmp_path, **markers), "1", "2") == [PRE, *b"1", SUF, *b"2", MID]


@pytest.mark.parametrize("prefix", ["1", list(b"1"), [END_OF_TEXT, *b"1"]])
def test_suffix_first_after_one_bos(tmp_path, prefix):
    llm = load(tmp_path, ids=IDS, adds_bos=True, spm_infill=True)
    assert prompt_of(llm, prefix, "2") == [END_OF_TEXT, SUF, *b"2", PRE, *b"1", MID]


def test_code_that_spells_a_marker_stays_code(tmp_path):
    llm = load(tmp_path, ids=IDS)
    assert prompt_of(llm, "<x>", "<y>") == [PRE, *b"<x>", SUF, *b"<y>", MID]


def test_padding_ends_any_reply_as_in_llama_cpp(tmp_path):
    llm = load(tmp_path, ids=IDS)
    options = {"max_tokens": 2, "logit_bias": {PAD: 100}}
    assert [finish_of(llm("1", suffix, **options)) for suffix in ("", None)] == ["stop", "stop"]


def test_sentencepiece_puts_no_space_before_the_suffix(tmp_path):
    folder = make_llama_folder(tmp_path / "tiny", tokenizer="spm")
    llm = Llama(convert_model(folder, tmp_path / "m.gguf", progress=False), device="cpu")
    llm.metadata |= {"tokenizer.ggml.prefix_token_id": "0", "tokenizer.ggml.suffix_token_id": "2"}
    assert llm.detokenize(prompt_of(llm, "the", "re is")) == b"there is"


def test_a_model_without_markers_says_so(llm):
    with pytest.raises(UnsupportedFeatureError, match=r"suffix needs .* fill in the middle"):
        llm("1", "2")
    assert prompt_of(llm, "1", "") == list(b"1")
