"""Counts what a token needs of the machine, from a model's header."""

import math
import re
from pathlib import Path

from cases import FLOAT_FORMATS
from results import Resources
from surefoot.native.context import ContextSettings
from surefoot.native.forecast import cache_bytes_per_token
from surefoot.native.model_file import ModelFile
from surefoot.store.opening import open_model_file
from surefoot.store.summary import summarize, weight_bytes_per_token

_CACHED_VALUE_BYTES, _STATE_VALUE_BYTES = 2, 4
_DELTA_RULE_PASSES = 3  # Over the state: by the key, to update it, and by the query.
_MOST_SAMPLED_POSITIONS = 64
_FOR_THE_CACHE = r"attn_[kv]\.|attn_kv_a|ssm_in|shortconv\.in_proj"


def work_per_token(path: Path, prompt_tokens: int, generated_tokens: int) -> Resources:
    """The multiply-adds are a prompt token's on average, and the bytes a generated token's.

    Only the last token's logits are wanted. So the others need no output matrix, and of the last
    layer only their keys and values. Work that an engine can skip is not counted as done.
    """
    with open_model_file(path) as file:
        int8, fp32 = _matrix_products(file, prompt_tokens)
        fp32 += _attention_products(file, prompt_tokens)
        cache = cache_bytes_per_token(file, ContextSettings(), prompt_tokens, generated_tokens)
        return Resources(int8, fp32, weight_bytes_per_token(file) + cache)


def _matrix_products(file: ModelFile, prompt_tokens: int) -> tuple[float, float]:
    matrices = {tensor.name: tensor for tensor in file.tensors() if len(tensor.shape) > 1}
    if "output.weight" in matrices:
        del matrices["token_embd.weight"]  # Only looked up.
    last_layer = file.setting("block_count") - 1
    for_last_token = re.compile(rf"output|token_embd|blk\.{last_layer}\.(?!{_FOR_THE_CACHE})")
    int8 = fp32 = 0.0
    for name, tensor in matrices.items():
        products = tensor.size / (prompt_tokens if for_last_token.match(name) else 1)
        if "_exps." in name:
            products *= file.setting("expert_used_count") / file.setting("expert_count")
        if tensor.format in FLOAT_FORMATS:
            fp32 += products
        else:
            int8 += products
    return int8, fp32


def _attention_products(file: ModelFile, prompt_tokens: int) -> float:
    """From the bytes of cache that each position reads, which allow for sliding windows."""

    def reads(length: int) -> int:
        return cache_bytes_per_token(file, ContextSettings(), length, 0)

    state_bytes = 2 * reads(1) - reads(2)  # Of recurrent layers: the part that does not grow.
    stride = math.ceil(prompt_tokens / _MOST_SAMPLED_POSITIONS)
    lengths = range(1 + stride // 2, prompt_tokens + 1, stride)
    cached = (sum(map(reads, lengths)) / len(lengths) - state_bytes) / _CACHED_VALUE_BYTES
    summary = summarize(Path(), file)
    queries = summary.heads / summary.kv_heads
    if file.setting("attention.kv_lora_rank"):  # A latent is read as a key, and again as a value.
        queries *= 1 + file.setting("attention.value_length") / file.setting("attention.key_length")
    layers = [tensor.name for tensor in file.tensors() if ".attn_output.weight" in tensor.name]
    skipped = f"blk.{summary.layers - 1}.attn_output.weight" in layers
    attention = cached * queries * (len(layers) - skipped) / len(layers)
    return attention + _DELTA_RULE_PASSES * state_bytes / _STATE_VALUE_BYTES
