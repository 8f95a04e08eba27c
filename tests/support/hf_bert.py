"""Tiny random-weight BERT checkpoints, and what transformers makes of one."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers
from safetensors.torch import load_file, save_file

from support.hf_models import save_tokenizer
from support.texts import PROSE, VARIED

_SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def make_bert_folder(
    path: Path, *, lowercase: bool = True, kind: str = "BertModel", **config: Any
) -> Path:
    """Save an F32 model of the transformers class `kind`, with tokenizer.json and vocab.txt."""
    path.mkdir(parents=True)
    vocab_size = len(save_wordpiece(path, lowercase))
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
    torch.manual_seed(0)
    model = getattr(transformers, kind)(
        transformers.BertConfig(vocab_size=vocab_size, num_hidden_layers=2, **sizes | config)
    )
    with torch.no_grad():  # Else attention is uniform, norms are all ones and biases all zeros.
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn(parameter.shape))
    transformers.utils.logging.disable_progress_bar()
    model.save_pretrained(path)
    return path


def save_wordpiece(path: Path, lowercase: bool = True) -> transformers.PreTrainedTokenizerBase:
    trained = tokenizers.BertWordPieceTokenizer(lowercase=lowercase)
    trained.train_from_iterator(
        [PROSE, *VARIED], 900, min_frequency=1, special_tokens=_SPECIAL, show_progress=False
    )
    trained.save_model(str(path))
    saved = transformers.BertTokenizer.from_pretrained(path, do_lower_case=lowercase)
    saved.save_pretrained(path)
    return saved


def save_framing_bpe(path: Path) -> transformers.PreTrainedTokenizerBase:
    """Byte-level, and it frames texts and pairs as BERT's does."""
    plain = save_tokenizer(path)
    start, end, backend = plain.bos_token, plain.eos_token, plain.backend_tokenizer
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{start} $A {end}",
        pair=f"{start} $A {end} $B {end}",
        special_tokens=[(start, plain.bos_token_id), (end, plain.eos_token_id)],
    )
    (path / "chat_template.jinja").unlink()
    saved = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=start, eos_token=end, cls_token=start, sep_token=end
    )
    saved.save_pretrained(path)
    return saved


def add_modules(folder: Path, pooling: dict[str, Any], *after: str) -> None:
    """Makes the folder a sentence-transformers model."""
    modules = [
        {"path": f"{index}_{kind}" if index else "", "type": f"sentence_transformers.models.{kind}"}
        for index, kind in enumerate(["Transformer", "Pooling", *after])
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling" / "config.json").write_text(json.dumps(pooling))


def add_dense(folder: Path, inputs: int, outputs: int, activation: str, bias: bool = True) -> None:
    """Saves a Dense module as sentence-transformers does."""
    folder.mkdir()
    function = f"{getattr(torch.nn, activation).__module__}.{activation}"
    sizes = {"in_features": inputs, "out_features": outputs, "bias": bias}
    (folder / "config.json").write_text(json.dumps(sizes | {"activation_function": function}))
    linear = torch.nn.Linear(inputs, outputs, bias)
    save_file(linear.state_dict(prefix="linear."), folder / "model.safetensors")


def through_dense(folder: Path, pooled: np.ndarray) -> np.ndarray:
    """What torch makes of it with the folder's Dense modules."""
    values = torch.tensor(pooled, dtype=torch.float32)
    for module in sorted(folder.glob("*_Dense")):
        weights = load_file(module / "model.safetensors")
        function = json.loads((module / "config.json").read_text())["activation_function"]
        values = values @ weights["linear.weight"].T + weights.get("linear.bias", 0)
        values = getattr(torch.nn, function.split(".")[-1])()(values)
    return values.numpy()


def encoded_by_transformers(
    name: Path | str, texts: list[str]
) -> tuple[list[list[int]], list[np.ndarray]]:
    """Each text's token ids, and its hidden states."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name).eval()
    ids = [tokenizer(text, truncation=True, max_length=512).input_ids for text in texts]
    with torch.no_grad():
        return ids, [model(torch.tensor([tokens]))[0][0].numpy() for tokens in ids]
