"""Tiny random-weight transformers checkpoints, for holding Surefoot against transformers."""

import functools
import io
import json
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
import torch
import transformers

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
CHAT_TOKENS = ["<|im_start|>", "<|im_end|>"]
TOKEN_COUNT = 512  # Of either tokenizer, special tokens included.

_CORPUS = [
    "The sky is blue because air scatters short waves of light more than long ones.",
    "A mountain goat keeps its footing where other animals would slip and fall.",
    "She counted 12 ships, 345 sailors and 6789 barrels in the harbour on Thursday.",
    "It's late, we're tired, and they've already gone home; I'll follow tomorrow.",
    "def add(first, second):\n    return first + second  # a simple function",
    "Hello world! How are you today? Quite well, thank you very much for asking.",
    "The quick brown fox jumps over the lazy dog, then runs back into the forest.",
    "Ein naïves Café in Zürich serviert Käse, Brötchen und heiße Schokolade.",
    "The system tells the assistant to answer every question that the user writes.",
]
_DEFAULT_CONFIG = {
    "vocab_size": TOKEN_COUNT,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
}


def make_llama_folder(
    path: Path, *, tokenizer: str = "bpe", seed: int = 0, **llama_config_overrides: Any
) -> Path:
    """Save an F32 Llama with a chat template in `path`.

    The "bpe" tokenizer is byte-level and adds no BOS; the "spm" one is SentencePiece, saved as
    both tokenizer.model and tokenizer.json, and adds one. Both end a text with `<|im_end|>`.
    """
    path = Path(path)
    path.mkdir(parents=True, exist_ok=True)
    saved = save_tokenizer(path, tokenizer)
    special_ids = {"bos_token_id": saved.bos_token_id, "eos_token_id": saved.eos_token_id}
    config = transformers.LlamaConfig(**(_DEFAULT_CONFIG | special_ids | llama_config_overrides))
    model = transformers.LlamaForCausalLM(config)
    _randomize(model, seed)
    transformers.utils.logging.disable_progress_bar()
    model.save_pretrained(path)
    return path


def save_tokenizer(path: Path, kind: str = "bpe") -> transformers.PreTrainedTokenizerBase:
    saved = {"bpe": _byte_level_tokenizer, "spm": _sentencepiece_tokenizer}[kind](path)
    saved.chat_template = CHAT_TEMPLATE
    saved.save_pretrained(path)
    if kind == "spm":
        # As in GGUF, text after a special token then gets a leading space. Saving drops this.
        edit_json(path / "tokenizer_config.json", legacy=True)
    return saved


def edit_json(path: Path, **changes: Any) -> None:
    """Set top-level fields of a JSON file. A value of `...` removes its field."""
    fields = json.loads(path.read_text(encoding="utf-8")) | changes
    kept = {key: value for key, value in fields.items() if value is not ...}
    path.write_text(json.dumps(kept), encoding="utf-8")


def _randomize(model: torch.nn.Module, seed: int) -> None:
    """transformers' own weights are so small that attention is uniform and hides RoPE faults."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if "norm" in name:
                parameter.copy_(1 + 0.25 * noise)
            elif name.endswith(".bias"):
                parameter.copy_(0.3 * noise)
            else:
                # This gain spreads attention scores and logits over a few units.
                parameter.copy_(1.4 * noise / parameter.shape[-1] ** 0.5)


def _byte_level_tokenizer(_: Path) -> transformers.PreTrainedTokenizerBase:
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = byte_level(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=TOKEN_COUNT,
        special_tokens=["<|endoftext|>", *CHAT_TOKENS],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(_CORPUS, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<|endoftext|>", eos_token="<|im_end|>"
    )


def _sentencepiece_tokenizer(path: Path) -> transformers.PreTrainedTokenizerBase:
    (path / "tokenizer.model").write_bytes(train_sentencepiece())
    saved = transformers.LlamaTokenizer.from_pretrained(path, add_bos_token=True, legacy=True)
    saved.add_special_tokens({"extra_special_tokens": CHAT_TOKENS})
    saved.eos_token = "<|im_end|>"
    return saved


@functools.cache
def train_sentencepiece(**overrides: Any) -> bytes:
    """Return a tokenizer.model trained with Llama 2's settings."""
    settings = {
        "model_type": "bpe",
        "vocab_size": TOKEN_COUNT - len(CHAT_TOKENS),
        "byte_fallback": True,
        "character_coverage": 1.0,
        "split_digits": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "num_threads": 1,
        "minloglevel": 2,
    }
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_CORPUS), model_writer=model, **(settings | overrides)
    )
    return model.getvalue()
