"""Routing on the GPU, and experts that stay on the CPU."""

import numpy as np
import pytest
from gpu_reference import (
    BATCHES,
    assert_close,
    assert_no_worse_than_cpu,
    in_batches,
    on_cpu,
    on_gpu,
)
from tiny_families import TinyGemma4, TinyGptOss, TinyQwen35

from support.decoding import assert_same_bits, logits_of, random_tokens
from support.sizes import some_quick
from support.tiny_gguf import Tensor
from surefoot import Llama
from surefoot.errors import DeviceWarning

TOKENS = random_tokens(sum(BATCHES))


@pytest.mark.parametrize(
    "format",
    some_quick(["MXFP4", "Q4_K", "Q6_K", "Q8_0", "IQ4_XS", "Q2_K", "BF16"], ["MXFP4"]),
)
def test_experts_in_a_format(kind_of_card, write, format):
    size = 64 if format == "MXFP4" else 256
    model = TinyGptOss(
        1, format=lambda name: format if "exps" in name else "F32", width=size, hidden=size
    )
    path = write(model)
    assert_no_worse_than_cpu(on_gpu(path), model, path)


@pytest.mark.parametrize(
    ("experts", "used", "count"),
    [(70, 3, 140), pytest.param(300, 1, 20, marks=pytest.mark.full), (40, 35, 9)],
)
def test_many_experts_of_which_one_fills_several_tiles(kind_of_card, write, experts, used, count):
    formats = {"blk.0.ffn_up_exps": "Q8_0"}  # Which a card without tensor cores takes in tiles.
    model = TinyQwen35(
        "a",
        format=lambda name: formats.get(name, "F32"),
        width=experts + -experts % 32,
        experts=experts,
        used=used,
    )
    path = write(model)
    assert_no_worse_than_cpu(on_gpu(path), model, path, (count, 2, 1))


@pytest.mark.parametrize(("experts", "used"), [(40, 35), (6, 3), (4, 1)])
def test_a_few_tokens_choose_and_sum_their_experts_within_the_products(gpu, write, experts, used):
    model = TinyGptOss(1, width=288, experts=experts, used=used)
    path = write(model)
    assert_close(
        in_batches(on_gpu(path), TOKENS[:12], (8, 3, 1)), logits_of(on_cpu(path), TOKENS[:12])
    )


def test_a_router_whose_columns_are_shared_out(gpu, write):
    path = write(TinyGemma4("f", shared=0, width=288))
    assert_close(in_batches(on_gpu(path), TOKENS[:5], (4, 1)), logits_of(on_cpu(path), TOKENS[:5]))


def test_ties_go_to_the_first_and_the_rest_are_never_read(kind_of_card, write):
    model = TinyQwen35("a")
    model.tensors["blk.0.ffn_gate_inp.weight"] = Tensor.of(np.zeros((6, 32)))
    model.tensors["blk.0.ffn_up_exps.weight"].data.view(np.float32)[2:] = np.nan
    path = write(model)
    assert_close(in_batches(on_gpu(path), TOKENS), logits_of(on_cpu(path), TOKENS))


def test_no_result_depends_on_the_order_in_which_slots_are_grouped(machine, write):
    def run(seed):
        machine.reset(f"--fast --seed {seed}")
        return logits_of(on_gpu(path), random_tokens(150))

    path = write(TinyGptOss(1))
    assert_same_bits(run(1), run(2))


@pytest.mark.parametrize(
    ("model", "layers"),
    [
        (TinyQwen35, 1),
        (TinyGptOss, 2),
        pytest.param(TinyGemma4, 3, marks=pytest.mark.full),
    ],
)
def test_experts_on_the_cpu(gpu, write, model, layers):
    path = write(model())
    context = on_gpu(path, cpu_expert_layers=layers)
    host, card = context.placement()
    assert (host.layers, host.expert_layers, card.layers[0]) == (range(0), range(layers), 0)
    assert_close(in_batches(context, TOKENS), logits_of(on_cpu(path), TOKENS))


def test_experts_spill_before_layers_do(machine, write):
    """Each layer's experts take 6 MiB."""
    path = write(TinyGptOss(4, width=128, hidden=128, experts=32))
    machine.reset("--fast --vram-mb 26")
    with Llama(path, n_ctx=256) as llm:
        host, card = llm.placement
        assert (card.layers, host.expert_layers) == (range(4), range(3))
        assert "experts of layers 0-2" in str(llm.placement)
        llm.eval(TOKENS[:3])
        assert_close(llm.scores[-1:], logits_of(on_cpu(path), TOKENS[:3])[-1:])
    with pytest.warns(DeviceWarning, match="only 1 of 4 layers' experts fit"):
        Llama(path, n_ctx=256, n_gpu_layers=4).close()
