"""Long words merge as short ones do, and no text takes more than linear time."""

import random
import re
import subprocess
import sys

import pytest
import tokenizers
from gguf import TokenType
from hypothesis import given, strategies

from support.hf_tokenizers import DISTINCT_PRE_TOKENIZERS, write_unsplit_bpe, write_vocabulary
from surefoot import Llama
from surefoot.text.alternatives import any_of

# Most patterns make one word of these, and many words of the others, which takes them longer.
LONG_WORDS = ["a", "A", " ", "\u0301"]
OTHER_RUNS = ["\n", "1", ".", "中", "Aª", " \n", "'", "<"]

_RUNS = """
import sys
from surefoot import Llama
units, *paths = sys.argv[1:]
for path in paths:
    is_default = path.endswith("default")  # In a file, that name means none.
    overrides = {"tokenizer.ggml.pre": "default"} if is_default else {}
    llm = Llama(path, vocab_only=True, kv_overrides=overrides)
    for unit in eval(units):
        text = (unit * (1_000_000 // len(unit.encode())) + "1x").encode()
        print(llm.detokenize(llm.tokenize(text, add_bos=False, special=True), special=True) == text)
"""


def assert_runs_survive(units, *paths):
    """Each takes about a second. Quadratic, it would take 10^11 steps or more."""
    command = [sys.executable, "-c", _RUNS, ascii(units), *paths]
    output = subprocess.run(command, capture_output=True, text=True, timeout=600, check=True).stdout
    assert output.split() == ["True"] * len(units) * len(paths)


def listed_merges(path, alphabet, merges):
    tokens = list(dict.fromkeys([*alphabet, *map("".join, merges)]))
    lines = [" ".join(pair) for pair in merges]
    ours = write_vocabulary(path, model="gemma4", tokens=tokens, merges=lines)
    theirs = tokenizers.models.BPE({text: i for i, text in enumerate(tokens)}, merges)
    return Llama(ours, vocab_only=True), tokenizers.Tokenizer(theirs)


@pytest.mark.parametrize("seed", range(20))
def test_a_long_word_with_merges_in_any_order(tmp_path, seed):
    rng, alphabet = random.Random(seed), "aé中"[: 1 + seed % 3]
    tokens, merges = list(alphabet), {}
    for _ in range(60):
        pair = rng.choice(tokens), rng.choice(tokens)
        if len(joined := "".join(pair)) < 400:
            merges[pair] = rng.random() if seed % 2 else len(merges)
            tokens.append(joined)
    ours, theirs = listed_merges(tmp_path / "v.gguf", alphabet, sorted(merges, key=merges.get))
    for _ in range(10):
        text = "".join(rng.choices(tokens, k=200))
        assert ours.tokenize(text) == theirs.encode(text).ids


def test_the_last_character_of_a_long_word_decides_its_first_token(tmp_path):
    chain = "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    merges = [(chain[i - 1], chain[i]) for i in range(len(chain) - 1, 0, -1)]
    ours, theirs = listed_merges(tmp_path / "v.gguf", chain, merges)
    assert ours.tokenize(chain)[0] != ours.tokenize(chain[:-1])[0]
    for text in (chain, chain[:-1], chain * 2):
        assert ours.tokenize(text) == theirs.encode(text).ids


@pytest.mark.parametrize(
    "units",
    [[" "], pytest.param(LONG_WORDS + OTHER_RUNS, marks=pytest.mark.full)],
    ids=["spaces", "all"],
)
def test_a_megabyte_run_with_each_pre_tokenizer(tmp_path, units):
    paths = [write_unsplit_bpe(tmp_path / name, name) for name in DISTINCT_PRE_TOKENIZERS]
    for unit in units:
        assert_runs_survive([unit], *paths)


@pytest.mark.parametrize("kind", ["llama", "gemma4", "t5"])
def test_a_megabyte_run_among_many_special_tokens(tmp_path, kind):
    runs = [unit * 2**power for unit in "a▁" for power in range(6)]
    plain = ["<unk>", *"<unsed1x", *runs]
    special = [
        *(f"<unused{number}>" for number in range(20_000)),
        *("\n" * n for n in range(1, 99)),
    ]
    types = [TokenType.UNKNOWN] + [TokenType.NORMAL] * (len(plain) - 1)
    path = write_vocabulary(
        tmp_path / "v.gguf",
        model=kind,
        tokens=plain + special,
        token_type=[int(each) for each in types + [TokenType.CONTROL] * len(special)],
        merges=[f"{run} {run}" for run in runs],
        add_space_prefix=False,
    )
    assert_runs_survive(["a", " ", "\n", "<unused1", "<unused19999>"], path)


_TEXTS = strategies.text("ab]-^\\\n", max_size=5)


@given(strategies.lists(_TEXTS.filter(bool), max_size=30), strategies.lists(_TEXTS).map("".join))
def test_a_tree_of_prefixes_finds_what_a_list_does(texts, text):
    listed = "|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)"
    assert re.findall(any_of(texts), text) == re.findall(listed, text)


def test_a_tree_deeper_than_pythons_stack():
    pattern = any_of("a" * size for size in range(1, 600))
    assert re.findall(pattern, "a" * 1000) == ["a" * 599, "a" * 401]
