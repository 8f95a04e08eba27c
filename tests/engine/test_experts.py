"""Which experts a token runs."""

import numpy as np
import pytest

from support.decoding import assert_same_bits, logits_of, open_context, random_tokens
from support.family_files import family_contents, family_gguf
from surefoot.errors import NumericError
from surefoot.native.context import Weights

TOKENS = random_tokens(40)
ROUTER, EXPERTS = "blk.0.ffn_gate_inp.weight", "blk.0.ffn_up_exps.weight"


def run(folder, tensors):
    path = family_contents("mixtral").with_tensors(tensors).write(folder / "model.gguf")
    return logits_of(open_context(path, weights=Weights.COPY), TOKENS)


def spoiled(name, index):
    values = family_contents("mixtral").values(name).copy()
    values[index] = np.nan
    return {name: values}


def test_only_the_chosen_experts_run_and_ties_go_to_the_first(tmp_path):
    even = {ROUTER: np.zeros_like(family_contents("mixtral").values(ROUTER))}
    assert_same_bits(run(tmp_path, even | spoiled(EXPERTS, slice(2, 4))), run(tmp_path, even))
    with pytest.raises(NumericError):
        run(tmp_path, even | spoiled(EXPERTS, 1))


@pytest.mark.parametrize("expert", range(4))
def test_a_nan_in_the_router_is_not_passed_over(tmp_path, expert):
    with pytest.raises(NumericError):
        run(tmp_path, spoiled(ROUTER, expert))


@pytest.mark.parametrize("name", ["gpt-oss-mxfp4", "qwen35moe", "gemma4"])
def test_mapped_and_copied_weights_give_the_same_bits(name):
    path = family_gguf(name, "q8_0")
    mapped, copied = (open_context(path, weights=mode) for mode in (Weights.MAPPED, Weights.COPY))
    assert (mapped.placement()[0].weight_bytes, copied.placement()[0].mapped_bytes) == (0, 0)
    assert_same_bits(logits_of(mapped, TOKENS), logits_of(copied, TOKENS))
