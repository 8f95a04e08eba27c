"""What each family means where its files are silent or wrong."""

import base64

import pytest
import sentencepiece
from gguf import GGUFValue, GGUFValueType, TokenType

from support.hf_tokenizers import GEMMA4, HARMONY, save_tokenizer, write_vocabulary
from support.texts import PROSE
from surefoot import Llama, llama_model_get_vocab, llama_vocab_is_eog
from surefoot.errors import ModelFileError, UnsupportedModelError

PLAIN = ["<unk>", "<s>", "</s>", "▁", "a", "\n", "▁a"]
SPACE, A, NEWLINE, SPACE_A, FIRST_SPECIAL = range(3, 8)


@pytest.fixture
def load(tmp_path):
    def load(architecture, special=(), kind=TokenType.CONTROL, **settings):
        types = [TokenType.UNKNOWN, *[TokenType.CONTROL] * 2, *[TokenType.NORMAL] * 4]
        defaults = {
            "model": "llama",
            "tokens": [*PLAIN, *special],
            "token_type": [int(each) for each in types + [kind] * len(special)],
        }
        path = write_vocabulary(tmp_path / "vocabulary.gguf", architecture, **defaults | settings)
        return Llama(path, vocab_only=True)

    return load


def ends(llm, texts):
    vocab = llama_model_get_vocab(llm.model)
    return [text for i, text in enumerate(texts) if llama_vocab_is_eog(vocab, FIRST_SPECIAL + i)]


def shown(llm):
    return llm.detokenize(range(FIRST_SPECIAL, llm.n_vocab())).decode()


def test_gpt_oss_goes_on_after_a_message_and_shows_its_markers(load):
    llm = load("gpt-oss", HARMONY, eot_token_id=FIRST_SPECIAL + HARMONY.index("<|end|>"))
    assert ends(llm, HARMONY) == ["<|call|>", "<|return|>"]
    assert shown(llm) == "<|start|><|channel|><|constrain|><|message|><|end|>"


def test_the_same_token_ends_a_reply_of_phi(load):
    special = ["<|user|>", "<|end|>", "<|endoftext|>"]
    assert ends(load("phi3", special), special) == special[1:]


def test_gemma4(load):
    listed = {"model": "gemma4", "merges": ["▁ a"], "bos_token_id": 1, "add_bos_token": False}
    llm = load("gemma4", GEMMA4, TokenType.USER_DEFINED, **listed)
    assert llm.tokenize("a a") == [1, A, SPACE_A]
    assert ends(llm, GEMMA4) == ["<turn|>", "<|tool_response>"]
    assert "<|channel><channel|><|tool_call>" in shown(llm)


@pytest.mark.parametrize("text", ["<eos>", "[EOS]", "<|fim_pad|>", "<|file_sep|>"])
def test_other_texts_end_a_reply_only_as_control_tokens(load, text):
    assert ends(load("llama", [text]), [text]) == [text]
    assert ends(load("llama", [text], TokenType.USER_DEFINED), [text]) == []


@pytest.mark.parametrize(
    ("architecture", "settings", "first"),
    [("llama", {}, SPACE_A), ("gemma", {}, A), ("gemma3", {"add_space_prefix": True}, SPACE_A)],
)
def test_the_space_in_front(load, architecture, settings, first):
    llm = load(architecture, **settings)
    assert llm.tokenize("a") == [1, first]
    assert llm.detokenize([1, first]) == b"a"


def test_an_early_gemmas_runs_of_spaces(load):
    llm = load("gemma", ["▁▁"], TokenType.USER_DEFINED)
    assert llm.tokenize("a  a") == [1, A, FIRST_SPECIAL, A]
    assert shown(llm) == "  "


@pytest.mark.parametrize(
    ("architecture", "text", "strips"),
    [("phi3", "<|user|>", True), ("phi3", "<|endoftext|>", False), ("llama", "<|user|>", False)],
)
def test_phi3_swallows_the_whitespace_after_its_markers(load, architecture, text, strips):
    tokens = load(architecture, [text]).tokenize(f"{text}\na", add_bos=False, special=True)
    assert tokens == [FIRST_SPECIAL, *([SPACE_A] if strips else [SPACE, NEWLINE, A])]


def test_an_added_token_that_is_typed_as_normal_yields_to_the_merged_one(load):
    euro = "\xe2\u0124\xac"
    tokens = ["€", *euro, euro[:2], euro]
    merges = [" ".join(euro[:2]), f"{euro[:2]} {euro[2]}"]
    llm = load("llama", model="gpt2", pre="gpt-2", tokens=tokens, merges=merges, token_type=None)
    assert llm.tokenize("€") == [5]


def test_any_architecture_has_a_vocabulary_but_not_any_kind(load):
    assert load("no-such-architecture").tokenize("a") == [1, SPACE_A]
    with pytest.raises(UnsupportedModelError, match=r"'rwkv'.*'gemma4'"):
        load("llama", model="rwkv")
    with pytest.raises(UnsupportedModelError, match=r"'no-such-name'.*qwen35"):
        load("llama", model="gpt2", pre="no-such-name", merges=["a a"])


def table(data):
    return GGUFValue(data, GGUFValueType.ARRAY, GGUFValueType.UINT8)


@pytest.mark.parametrize("data", [b"\1", b"\xff\xff\xff\xff" + bytes(8)])
def test_a_damaged_table_of_rewrites(load, data):
    with pytest.raises(ModelFileError, match="precompiled_charsmap"):
        load("bert", model="t5", precompiled_charsmap=table(data))


def rewriting_a(place):
    """The start of a table in which "a" becomes the replacement at that place."""
    nodes = [0] * 128
    nodes[ord("a")] = ord("a") | 1 << 8 | 1 << 10  # It has a leaf, in the node before it.
    nodes[ord("a") - 1] = 1 << 31 | place
    return b"".join(number.to_bytes(4, "little") for number in [4 * len(nodes), *nodes])


def test_a_rewrite_that_points_outside_its_table(load):
    trie = rewriting_a(5)
    whole = load(
        "bert", model="t5", precompiled_charsmap=table(trie + b"zzzz\0" + b"\n" * 9 + b"\0")
    )
    assert whole.tokenize("a", add_bos=False) == [SPACE, *[NEWLINE] * 9]
    with pytest.raises(ModelFileError, match="precompiled_charsmap"):
        load("bert", model="t5", precompiled_charsmap=table(trie + b"z\0")).tokenize("a")


@pytest.mark.parametrize("as_strings", [list, str])
@pytest.mark.parametrize("replacement", [b"\n", b"\n\n", b"\n\n\n"])
def test_a_table_of_rewrites_in_base64(load, as_strings, replacement):
    """Ollama has files with a string for each digit."""
    digits = base64.b64encode(rewriting_a(0) + replacement + b"\0").decode()
    llm = load("bert", model="t5", precompiled_charsmap=as_strings(digits))
    assert llm.tokenize("a", add_bos=False) == [SPACE, *[NEWLINE] * len(replacement)]
    with pytest.raises(ModelFileError, match="precompiled_charsmap"):
        load("bert", model="t5", precompiled_charsmap=as_strings(digits.replace("A", "?")))


CONTROL_MARKERS = [
    *["<start_of_turn>", "<start_of_image>", "<bos>", "<|turn>", "<turn|>", "<|im_start|>"],
    *["<|start_header_id|>", "<\uff5cUser\uff5c>", "[INST]", "[/INST]", "[TOOL_CALLS]"],
]
VISIBLE_MARKERS = ["<think>", "</think>", "<tool_call>", "<|channel>", '<|"|>', "[THINK]"]


@pytest.mark.parametrize("kind", [{}, {"model": "gpt2", "pre": "gpt-2", "merges": ["a a"]}])
def test_markers_that_are_typed_as_normal(load, kind):
    texts = [*CONTROL_MARKERS, *VISIBLE_MARKERS]
    llm = load("llama", texts, TokenType.NORMAL, **kind)
    tokens = list(range(FIRST_SPECIAL, llm.n_vocab()))
    assert llm.tokenize("".join(texts), add_bos=False, special=True) == tokens
    assert shown(llm) == "".join(VISIBLE_MARKERS)
    assert max(llm.tokenize("a".join(CONTROL_MARKERS))) < FIRST_SPECIAL


def test_other_bracketed_tokens_stay_ordinary_unless_the_file_names_them(load):
    texts = ["<T>", "[i]", "<|>", "<begin>"]
    llm = load("llama", texts, TokenType.NORMAL, bos_token_id=FIRST_SPECIAL + 3)
    assert shown(llm) == "<T>[i]<|>"
    assert max(llm.tokenize("<T>[i]<|>", add_bos=False, special=True)) < FIRST_SPECIAL


def test_a_gemma_from_ollamas_converter_against_transformers(tmp_path):
    """That converter types SentencePiece's user-defined pieces as normal."""
    theirs = save_tokenizer("gemma", tmp_path / "folder")
    model = sentencepiece.SentencePieceProcessor(str(tmp_path / "folder/tokenizer.model"))
    ids = range(len(model))
    tests = {"UNKNOWN": model.is_unknown, "CONTROL": model.is_control, "BYTE": model.is_byte}
    kinds = [next((name for name, test in tests.items() if test(i)), "NORMAL") for i in ids]
    path = write_vocabulary(
        tmp_path / "ollamas.gguf",
        "gemma2",
        model="llama",
        pre="default",
        tokens=list(map(model.id_to_piece, ids)),
        scores=list(map(model.get_score, ids)),
        token_type=[int(TokenType[kind]) for kind in kinds],
        bos_token_id=model.bos_id(),
    )
    text = f"<start_of_turn>user\n<b>{PROSE}<unused0><end_of_turn>\n<start_of_turn>model\n"
    assert Llama(path, vocab_only=True).tokenize(text, special=True) == theirs.encode(text)
