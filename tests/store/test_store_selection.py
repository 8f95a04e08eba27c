import pytest
from store_checks import raises_one_line

from surefoot.errors import ModelNotFoundError
from surefoot.store.selection import choose_gguf

SPLIT = ["Q4_K_M/m-Q4_K_M-00001-of-00002.gguf", "Q4_K_M/m-Q4_K_M-00002-of-00002.gguf"]
FILES = ["README.md", "m-BF16.gguf", "m-f16.gguf", "mmproj-f16.gguf", "small/m.Q4_K_S.gguf"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["README.md", "model.GGUF"], "model.GGUF"),
        (["m-IQ2_XS.gguf", "mmproj-Q8_0.gguf"], "m-IQ2_XS.gguf"),
        (["m-Q8_0.gguf", "m-q4_k_m.gguf", "m-Q2_K.gguf"], "m-q4_k_m.gguf"),
        (["m-Q4_0.gguf", "m-Q8_0.gguf", "m-f16.gguf"], "m-Q8_0.gguf"),
        (["m-Q4_0_4_4.gguf", "m-IQ4_XS.gguf", "m-bf16.gguf"], "m-bf16.gguf"),
        ([*SPLIT, "m-Q4_0.gguf"], "m-Q4_0.gguf"),
        ([*SPLIT, "m-Q3_K_M.gguf", "m-Q2_K.gguf"], SPLIT[0]),
        ([*SPLIT, "m-Q4_K_M.gguf"], "m-Q4_K_M.gguf"),
        (["m-Q2_K.gguf", "m-IQ4_XS.gguf", "m-IQ1_S.gguf"], "m-IQ4_XS.gguf"),
        (["m-Q1_0.gguf", "m-PTQ1_0.gguf", "m-Q2_0.gguf"], "m-Q2_0.gguf"),
    ],
)
def test_default_choice(files, expected):
    assert choose_gguf(files, "repo") == expected


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ({"pattern": "*f16.gguf"}, "m-f16.gguf"),
        ({"pattern": "*Q4_K_S*"}, "small/m.Q4_K_S.gguf"),
        ({"pattern": "small/*"}, "small/m.Q4_K_S.gguf"),
        ({"tag": "F16"}, "m-f16.gguf"),
        ({"tag": "q4_k_s"}, "small/m.Q4_K_S.gguf"),
    ],
)
def test_named_choice(wanted, expected):
    assert choose_gguf(FILES, "repo", **wanted) == expected


def test_an_exact_name_is_no_glob():
    assert choose_gguf(["m[1].gguf", "m1.gguf"], "repo", "m[1].gguf") == "m[1].gguf"


@pytest.mark.parametrize(
    ("files", "wanted", "phrases"),
    [
        (FILES, {"pattern": "*Q8*"}, ["No file", "*Q8*", "m-BF16.gguf, m-f16.gguf"]),
        (FILES, {"pattern": "m-*"}, ["Multiple files", "m-BF16.gguf, m-f16.gguf"]),
        (FILES, {"tag": "Q4_K"}, ["tagged Q4_K", "small/m.Q4_K_S.gguf"]),
        (["1b-Q8_0.gguf", "7b-Q8_0.gguf"], {}, ["Multiple files", "1b-Q8_0.gguf, 7b-Q8_0.gguf"]),
        (["m-Q9_0.gguf", "m-Q4_0_4_4.gguf"], {}, ["supported format", "m-Q9_0.gguf"]),
        ([*SPLIT, "n-00001-of-00009.gguf"], {"pattern": "*"}, [f"of: {SPLIT[0]}, n-00001"]),
        (["pytorch_model.bin"], {}, ["holds no model", "pytorch_model.bin"]),
    ],
)
def test_no_single_answer_lists_the_files(files, wanted, phrases):
    with raises_one_line(ModelNotFoundError, *phrases):
        choose_gguf(files, "repo", **wanted)


@pytest.mark.parametrize(
    "wanted",
    [{}, {"tag": "Q4_K_M"}, {"pattern": "*00001-of*"}, {"pattern": "*"}, {"pattern": SPLIT[1]}],
)
def test_a_split_model_is_one_choice(wanted):
    assert choose_gguf(SPLIT, "repo", **wanted) == SPLIT[0]
