"""Builds a row of hf_families.py in transformers."""

import copy
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers

from support.hf_bert import save_framing_bpe, save_wordpiece
from support.hf_family import DOCUMENTS, PROMPT_LENGTH, QUERY, Family
from support.hf_models import save_tokenizer

# A gap in a router's logits that rounding, an F16 cache's included, does not close.
_ROUTING_MARGIN = 0.05
_SPECIAL_TOKENS = 3
_MOST_REDRAWS = 10 * PROMPT_LENGTH


@torch.no_grad()
def build(family: Family, destination: Path) -> None:
    folder = destination / "checkpoint"
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    tokenizer = _save_tokenizer(family, folder)
    model = _random_model(family, tokenizer)
    transformers.utils.logging.disable_progress_bar()
    model.save_pretrained(folder)
    for step in family.release:
        module, _, function = step.rpartition(".")
        getattr(import_module(f"support.{module or 'hf_releases'}"), function)(folder, model)

    tokens = torch.tensor(tokenizer(DOCUMENTS[0]).input_ids)
    if family.gives == "logits":
        tokens = _decisive_prompt(model, len(tokenizer))
        expected = model(tokens[None]).logits[0]
    elif family.gives == "states":
        tokens = _decisive_prompt(model, len(tokenizer))
        expected = model(tokens[None]).last_hidden_state[0]
    else:
        pairs = [tokenizer(QUERY, document, return_tensors="pt") for document in DOCUMENTS]
        expected = torch.stack([model(**pair).logits[0, 0] for pair in pairs])
    np.save(destination / "tokens.npy", tokens.numpy())
    np.save(destination / "expected.npy", expected.numpy())


def _save_tokenizer(family, folder):
    if family.gives == "logits":
        return save_tokenizer(folder)
    is_wordpiece = family.architecture.startswith(("bert", "nomic-bert"))
    return save_wordpiece(folder) if is_wordpiece else save_framing_bpe(folder)


def _random_model(family, tokenizer):
    model_class = getattr(transformers, family.model_class)
    special = {f"{k}_token_id": getattr(tokenizer, f"{k}_token_id") for k in ("bos", "eos", "pad")}
    settings = {"vocab_size": len(tokenizer), **special, **family.config}
    if family.wrapper is not None:
        tied = settings["tie_word_embeddings"]
        settings = {"text_config": settings, "tie_word_embeddings": tied, **family.wrapper}
    # The other implementations of attention leave out softcaps.
    config = model_class.config_class(**copy.deepcopy(settings), attn_implementation="eager")
    model = model_class(config).eval()
    for name, weight in model.state_dict().items():
        if weight.ndim:
            gain = next((gain for end, gain in family.gains.items() if name.endswith(end)), 1)
            weight.copy_(gain * random_weight(name, weight))
    return model


def random_weight(name, initial):
    """transformers' own weights are so small that attention is uniform and hides RoPE faults."""
    noise = torch.randn(initial.shape)
    if name.endswith("dt_bias"):  # With A_log, a recurrent state lasts some tens of tokens.
        return noise - 2
    if name.endswith("A_log"):
        return noise - 1.5
    if name.endswith("sinks"):
        return noise + 3
    if name.endswith("bias"):
        return 0.3 * noise
    if initial.ndim == 1:  # A norm or a scale, which is 1 or, where 1 is added to it, 0.
        return initial + 0.25 * noise
    inputs = initial.shape[0 if ".c_" in name else -1]  # GPT-2's matrices are transposed.
    # This gain spreads attention scores and logits over a few units.
    return 1.4 * noise / inputs**0.5


def _decisive_prompt(model, vocab_size):
    tokens = torch.randint(_SPECIAL_TOKENS, vocab_size, (PROMPT_LENGTH,))
    for _ in range(_MOST_REDRAWS):
        if not (close := _closely_routed(model, tokens)):
            return tokens
        tokens[min(close)] = torch.randint(_SPECIAL_TOKENS, vocab_size, ())
    raise RuntimeError(f"Experts still nearly tie at {close}: give the family's router more gain")


def _closely_routed(model, tokens):
    """The positions at which some layer all but chose another expert."""
    positions, choose = [], torch.topk

    def topk(scores, k, **options):
        # A group's best are only added up, so it does not matter which they are.
        if scores.ndim == 2 and k < scores.shape[1]:
            logits = scores.log() if scores.min() >= 0 else scores
            ranked = logits.sort(descending=True).values
            gaps = ranked[:, k - 1] - ranked[:, k]
            positions.extend((gaps < _ROUTING_MARGIN).nonzero().flatten().tolist())
        return choose(scores, k, **options)

    with mock.patch("torch.topk", topk), mock.patch.object(torch.Tensor, "topk", topk):
        model(tokens[None])
    return positions
