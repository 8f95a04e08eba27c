"""Tiny tokenizers, in the files and with the settings that each family publishes."""

import functools
import json
from pathlib import Path

import sentencepiece
import tokenizers
import transformers
from tokenizers import AddedToken, normalizers, pre_tokenizers, processors
from transformers.convert_slow_tokenizer import generate_merges

from support.hf_models import edit_json, train_sentencepiece
from support.texts import PROSE, VARIED
from support.tiny_gguf import write_gguf
from surefoot.convert import writer
from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import read_json
from surefoot.convert.vocabulary import vocabulary_metadata
from surefoot.text.pretokenizers import PRE_TOKENIZERS

AS_BYTES = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
# One name for each list of patterns.
DISTINCT_PRE_TOKENIZERS = [
    *{pre.patterns: n for n, pre in reversed(PRE_TOKENIZERS.items())}.values()
]
HARMONY = [
    f"<|{name}|>" for name in ("start", "channel", "constrain", "message", "end", "call", "return")
]
GEMMA4 = [
    "<|turn>",
    "<turn|>",
    "<|channel>",
    "<channel|>",
    "<|tool_call>",
    "<|tool_response>",
    '<|"|>',
]


@functools.cache
def unsplit_bpe():
    """A vocabulary and merges trained with no splitting at all, so every misplaced split shows."""
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = AS_BYTES
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1500, initial_alphabet=AS_BYTES.alphabet(), show_progress=False
    )
    trained.train_from_iterator(VARIED * 3 + PROSE.split("."), trainer)
    model = json.loads(trained.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def byte_level(*steps, whole_words=False):
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(*unsplit_bpe(), ignore_merges=whole_words)
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(list(steps))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    return tokenizer


def with_pre_tokenizer(name):
    pre = PRE_TOKENIZERS[name]
    splits = [pre_tokenizers.Split(tokenizers.Regex(each), "isolated") for each in pre.patterns]
    return byte_level(*splits, AS_BYTES, whole_words=pre.whole_words)


def write_vocabulary(path, architecture="llama", **settings):
    metadata = {f"tokenizer.ggml.{key}": value for key, value in settings.items()}
    return write_gguf(path, {"general.architecture": architecture, **metadata}, {})


def write_unsplit_bpe(path, pre):
    vocab, merges = unsplit_bpe()
    tokens, lines = sorted(vocab, key=vocab.get), [" ".join(pair) for pair in merges]
    return write_vocabulary(path, model="gpt2", pre=pre, tokens=tokens, merges=lines)


def convert_vocabulary(folder, destination, architecture="llama"):
    """The converter's vocabulary for a folder that needs no weights."""
    files = [path.name for path in Path(folder).iterdir()]
    checkpoint = Checkpoint(str(folder), "", files, Path(folder).joinpath)
    config = read_json(checkpoint, "config.json")
    metadata = vocabulary_metadata(checkpoint, config, config.count("vocab_size"))
    metadata["general.name"] = Path(folder).name  # llama.cpp knows Phi-3 by it.
    writer.write_gguf(destination, architecture, metadata, [], "f32", False)
    return destination


def _wrapped(backend, *special, eos, **settings):
    backend.add_special_tokens([*special, eos])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token=eos, **settings)


def _qwen(kind):
    vocab, merges = unsplit_bpe()
    saved = kind(dict(vocab), merges, eos_token="<|im_end|>")
    saved.add_tokens(["<think>", "<|fim_prefix|>"])
    return saved


def _tekken(_):
    backend = with_pre_tokenizer("tekken")
    saved = _wrapped(backend, "<s>", "[INST]", eos="</s>", bos_token="<s>")
    saved.add_bos_token = True
    return saved


def _phi4(_):
    pattern = tokenizers.Regex(PRE_TOKENIZERS["dbrx"].patterns[0])
    backend = byte_level(pre_tokenizers.Split(pattern, "removed", invert=True), AS_BYTES)
    stripping = AddedToken("<|im_start|>", lstrip=True, rstrip=True, special=True)
    return _wrapped(backend, stripping, eos="<|im_end|>")


def _granite(_):
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend = byte_level(pre_tokenizers.Digits(individual_digits=True), words)
    return _wrapped(backend, "<|start_of_role|>", eos="<|end_of_text|>")


def _deepseek(_):
    *patterns, _ = (p.replace(r"\r\n", "\r\n") for p in PRE_TOKENIZERS["deepseek-llm"].patterns)
    splits = [pre_tokenizers.Split(tokenizers.Regex(each), "isolated") for each in patterns]
    backend = byte_level(*splits, pre_tokenizers.Digits(individual_digits=True), AS_BYTES)
    return _wrapped(backend, eos="<|EOT|>")


def _sentencepiece_as_merges(model):
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocab = {pieces.id_to_piece(index): index for index in range(len(pieces))}
    return vocab, generate_merges(vocab, {text: pieces.get_score(i) for text, i in vocab.items()})


_GEMMA_ADDED = ("<start_of_turn>", "<end_of_turn>", "<unused0>", "<b>", "\n", "\n\n", "▁▁", "▁▁▁")


def _gemma(folder):
    names = {f"{role}_piece": f"<{role}>" for role in ("pad", "eos", "bos")}
    ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
    model = train_sentencepiece(
        add_dummy_prefix=False, user_defined_symbols=",".join(_GEMMA_ADDED), **names, **ids
    )
    if folder:
        (folder / "tokenizer.model").write_bytes(model)
    vocab, merges = _sentencepiece_as_merges(model)
    saved = transformers.GemmaTokenizer(vocab, merges, mask_token="<pad>", add_bos_token=True)
    saved.add_special_tokens({"extra_special_tokens": list(_GEMMA_ADDED[:2])})
    saved.add_tokens([AddedToken(text, normalized=True) for text in _GEMMA_ADDED[2:]])
    return saved


def _gemma4(_):
    vocab, merges = _sentencepiece_as_merges(train_sentencepiece(add_dummy_prefix=False))
    vocab |= {text: len(vocab) + index for index, text in enumerate(["<bos>", "<eos>", *GEMMA4])}
    # In an order that no scores could give. None of the real ones joins a line break to more.
    merges = [pair for pair in merges[::2] + merges[1::2] if "\n" not in "".join(pair)]
    names = {"pad_token": "<unk>", "mask_token": "<unk>", "extra_special_tokens": GEMMA4}
    return transformers.GemmaTokenizer(vocab, merges, add_bos_token=True, **names)


def _phi3(folder, strips=True):
    (folder / "tokenizer.model").write_bytes(model := train_sentencepiece())
    vocab, merges = _sentencepiece_as_merges(model)
    bpe = tokenizers.models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True)
    backend = tokenizers.Tokenizer(bpe)
    marking = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    backend.normalizer = normalizers.Sequence(marking)
    backend.post_processor = processors.TemplateProcessing("$A")
    turns = [
        AddedToken(text, rstrip=strips, special=True, normalized=False)
        for text in ("</s>", "<|user|>", "<|assistant|>", "<|end|>")
    ]
    return _wrapped(backend, "<unk>", "<s>", *turns, eos="<|endoftext|>", bos_token="<s>")


# transformers' model type, GGUF's architecture, and what saves any extra files and gives the rest.
FAMILIES = {
    "qwen3": ("qwen3", "qwen3", lambda _: _qwen(transformers.Qwen2Tokenizer)),
    "qwen35": ("qwen3_5_text", "qwen35", lambda _: _qwen(transformers.Qwen3_5Tokenizer)),
    "gpt-oss": (
        "gpt_oss",
        "gpt-oss",
        lambda _: _wrapped(with_pre_tokenizer("gpt-4o"), *HARMONY, eos="<|return|>"),
    ),
    "mistral3": ("ministral3", "mistral3", _tekken),
    "phi4": ("phi3", "phi3", _phi4),
    "granite": ("granite", "granite", _granite),
    "deepseek": ("llama", "llama", _deepseek),
    "gemma": ("gemma2", "gemma2", _gemma),
    "gemma-json": ("gemma3_text", "gemma3", lambda _: _gemma(None)),
    "gemma4": ("gemma4_text", "gemma4", _gemma4),
    "phi3": ("phi3", "phi3", _phi3),
    "phi3-keeping-spaces": ("phi3", "phi3", functools.partial(_phi3, strips=False)),
}


def save_tokenizer(family, folder):
    """Gives the tokenizer. The embedding has two rows to spare."""
    model_type, _, make = FAMILIES[family]
    folder.mkdir()
    saved = make(folder)
    saved.save_pretrained(folder)
    # Published checkpoints list these here too, as transformers did before version 5.
    added = {i: token.__getstate__() for i, token in saved.added_tokens_decoder.items()}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=added)
    config = {"model_type": model_type, "vocab_size": len(saved) + 2}
    (folder / "config.json").write_text(json.dumps(config))
    return saved
