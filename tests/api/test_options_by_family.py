"""Options that meet each architecture's own layout."""

import shutil

import gguf
import numpy as np
import pytest

from support.hf_families import DECODERS, FAMILIES, cases
from support.scoring import scores_of
from support.tiny_gguf import Tensor, write_gguf
from surefoot import Llama
from surefoot.errors import UnsupportedModelError

RANK = 3
NO_PRODUCTS = ("embd", "conv1d", "shortconv.conv", "ssm_norm")


def write_adapter(path, architecture, tensors):
    metadata = {"general.architecture": architecture, "general.type": "adapter"}
    return write_gguf(path, metadata, {name: Tensor.of(each) for name, each in tensors.items()})


@pytest.mark.parametrize("name", cases(DECODERS))
def test_an_adapter_on_every_product_is_as_merged_weights(tmp_path, name):
    base = FAMILIES[name].gguf(tmp_path)
    merged = gguf.GGUFReader(shutil.copy(base, tmp_path / "merged.gguf"), "r+")
    rng, changes = np.random.default_rng(0), {}
    for tensor in merged.tensors:
        is_matrix = tensor.data.ndim == 2 and tensor.name.endswith(".weight")
        if is_matrix and not any(word in tensor.name for word in NO_PRODUCTS):
            rows, columns = tensor.data.shape
            down = rng.standard_normal((RANK, columns))
            up = 0.2 * tensor.data.std() * rng.standard_normal((rows, RANK))
            changes |= {f"{tensor.name}.lora_a": down, f"{tensor.name}.lora_b": up}
            tensor.data[:] += up @ down
    merged.data.flush()
    adapter = write_adapter(tmp_path / "adapter.gguf", FAMILIES[name].architecture, changes)

    def distance(**options):
        """The median, since rounding may tip a close choice of experts."""
        return np.median(np.abs(scores_of(base, **options) - scores_of(tmp_path / "merged.gguf")))

    assert distance(lora_path=adapter) < 0.005 * distance()


def test_an_adapter_on_experts_is_refused(tmp_path):
    name = "blk.0.ffn_up_exps.weight"
    pair = {f"{name}.lora_a": np.ones((4, RANK, 64)), f"{name}.lora_b": np.ones((4, 96, RANK))}
    adapter = write_adapter(tmp_path / "adapter.gguf", "llama", pair)
    with pytest.raises(UnsupportedModelError, match=f"the experts in tensor '{name}'"):
        Llama(FAMILIES["mixtral"].gguf(tmp_path), device="cpu", lora_path=adapter)


def test_swa_full_keeps_more_and_changes_no_bit(tmp_path):
    path = FAMILIES["gemma3"].gguf(tmp_path)
    models = [Llama(path, device="cpu", swa_full=each) for each in (None, True)]
    for llm in models:
        for token in range(500):
            llm.eval([token % 200])
    bounded, full = models
    assert bounded.placement[0].cache_bytes < full.placement[0].cache_bytes
    assert np.array_equal(bounded.scores[-1], full.scores[-1])
