"""Low-bit formats, which a GPU holds in their compact forms and expands as it multiplies."""

from contextlib import closing

import numpy as np
import pytest
from gpu_reference import assert_no_worse_than_cpu, in_batches, on_gpu, relative_error
from tiny_families import TinyGptOss

from support.decoding import assert_same_bits, logits_of, random_tokens
from support.sizes import full, some_quick
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import BLOCKS, Shape, Tensor, TinyModel
from surefoot.native.abi import Weights
from surefoot.native.model_file import ModelFile

GRIDS = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
LOW_BIT = [*GRIDS, "TQ1_0", "TQ2_0", "Q1_0", "Q2_0", "PQ2_0", "PTQ1_0", "F8_E4M3"]
ONE_OF_EACH_LAYOUT = ["IQ2_XS", "IQ3_S", "Q2_0", "TQ1_0", "F8_E4M3"]


def lone_product(format, width, rows=263):
    """Its logits are the output matrix times a token's embedding, which 8 bits hold exactly."""
    shape = Shape(width, hidden=32, layers=1, heads=1, kv_heads=1, vocab_size=rows)
    model = TinyModel(lambda name: format if name == "output.weight" else "F32", shape)
    for name in ("attn_output", "ffn_down"):
        model.tensors[f"blk.0.{name}.weight"].data[:] = 0
    embeddings = np.random.default_rng(0).integers(-127, 128, (rows, width))
    embeddings[:, ::32] = 127
    model.tensors["token_embd.weight"] = Tensor.of(embeddings)
    model.tensors["output_norm.weight"] = Tensor.of(np.ones(width))
    return model, embeddings / np.sqrt(np.mean(embeddings**2, axis=1, keepdims=True))


@pytest.mark.parametrize("format", LOW_BIT)
@pytest.mark.parametrize(
    ("method", "batches"),
    [("mma", (5, 1)), full("mma", (33, 17, 3)), full("dp4a", (9,)), full("wmma", (9,))],
    ids=str,
)
def test_every_weight_is_exact(needs_card, monkeypatch, write, method, batches, format):
    """One weight that is a step away would move a logit by about a hundredth of the usual size."""
    needs_card("9.0")
    monkeypatch.setenv("SUREFOOT_CUDA_KERNELS", f"products={method}")
    size = max(BLOCKS[format].size, 32)
    model, inputs = lone_product(format, size * (3 if size == 256 else 5))
    tokens = random_tokens(sum(batches))
    with closing(ModelFile(path := write(model))) as file:
        (output,) = (file.decode(each) for each in file.tensors() if each.name == "output.weight")
    exact = inputs[tokens] @ output.T
    rounds_to_halves = method == "wmma" or (format == "F8_E4M3" and batches[0] > 8)
    error = abs(in_batches(on_gpu(path), tokens, batches) - exact).max() / exact.std()
    assert error < (2e-3 if rounds_to_halves else 1e-5)


@pytest.mark.parametrize("format", some_quick(LOW_BIT, ["IQ1_S"]))
def test_weights_take_within_a_tenth_of_their_file(machine, write, format):
    def sizes(rows):
        model, _ = lone_product(format, 512, rows)
        held = on_gpu(write(model)).placement()[-1].weight_bytes
        return np.array([held, model.tensors["output.weight"].data.size])

    machine.reset("--fast")
    held, stored = sizes(800) - sizes(288)
    assert stored <= held <= 1.1 * stored


@pytest.mark.full
@pytest.mark.parametrize("format", ONE_OF_EACH_LAYOUT)
def test_experts(kind_of_card, write, format):
    """They give the same bits when they are streamed from the CPU's panels, or from the file."""
    size = max(BLOCKS[format].size, 32)
    model = TinyGptOss(
        1, format=lambda name: format if "exps" in name else "F32", width=size, hidden=size
    )
    assert_no_worse_than_cpu(context := on_gpu(path := write(model)), model, path)
    resident = logits_of(context, tokens := random_tokens(130))
    for weights in (Weights.COPY, Weights.MAPPED):
        streaming = on_gpu(path, cpu_expert_layers=1, weights=weights)
        assert_same_bits(logits_of(streaming, tokens), resident)


@pytest.mark.parametrize(
    ("gate", "up"), some_quick([("IQ2_XXS", "IQ1_M"), ("Q1_0", "Q2_0")], [("Q1_0", "Q2_0")])
)
def test_a_gate_and_its_values_in_two_formats_of_one_layout(needs_card, write, gate, up):
    needs_card("9.0", "--fast")
    formats = {"blk.0.ffn_gate.weight": gate, "blk.0.ffn_up.weight": up}
    model = TinyModel(lambda name: formats.get(name, "Q8_0"), Shape(layers=1))
    assert_no_worse_than_cpu(on_gpu(path := write(model)), model, path, (6, 1))


@pytest.mark.full
def test_a_late_adapter_brings_its_own_grid(gpu, write):
    base = TinyModel("F32", Shape(layers=1))
    adapter = TinyAdapter(base, ["blk.0.ffn_up.weight"])
    down = Tensor.random(np.random.default_rng(0), 4, 256, "IQ2_S", 0.1)
    results = []
    for tensor in (down, Tensor.of(down.values())):
        adapter.tensors["blk.0.ffn_up.weight.lora_a"] = tensor
        context = on_gpu(write(base))
        with closing(ModelFile(write(adapter))) as file:
            context.use_adapters(((context.add_adapter(file), 1.0),))
        results.append(logits_of(context, random_tokens(3)))
    assert relative_error(*results) < 0.02
    assert relative_error(logits_of(on_gpu(write(base)), random_tokens(3)), results[0]) > 0.1
