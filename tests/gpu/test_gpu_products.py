"""The kernels for matrix products: each against the others, and how one is chosen."""

import pytest
from gpu_reference import assert_no_worse_than_cpu, in_batches, on_gpu, relative_error

from support.decoding import extend, random_tokens
from support.tiny_gguf import Shape, TinyModel
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceWarning, InvalidArgumentError

VARIABLE = "SUREFOOT_CUDA_KERNELS"
# Rows that fill no whole panel or block, and columns enough for blocks to share them out.
ODD = Shape(hidden=512, layers=1, vocab_size=263, biases=True)


def kernels_of(llm):
    return llm.placement[-1].kernels


def launches(machine, action):
    before = machine.kernel_launches()
    action()
    counts = {name: n - before.get(name, 0) for name, n in machine.kernel_launches().items()}
    return {name: count for name, count in counts.items() if count}


@pytest.mark.parametrize("format", ["Q4_K", "Q6_K", "Q8_0"])
def test_every_size_of_tile(card, write, format):
    model = TinyModel(format, ODD)
    assert_no_worse_than_cpu(on_gpu(path := write(model)), model, path, (5, 17, 70))


@pytest.mark.parametrize("format", ["Q2_K", "Q4_K", "Q6_K", "Q5_1", "IQ4_XS"])
def test_integer_tensor_cores_give_the_sums_of_dp4a(needs_card, write, monkeypatch, format):
    """Only the output matrix is quantized, so that no rounding can differ before it."""

    def logits(method):
        monkeypatch.setenv(VARIABLE, f"products={method}")
        return in_batches(on_gpu(path), random_tokens(8), (8,))

    needs_card("9.0")
    path = write(TinyModel(lambda name: format if name == "output.weight" else "F32", ODD))
    assert max(map(relative_error, logits("mma"), logits("dp4a"))) < 1e-5


def test_a_prompts_layer_has_four_products(machine, needs_card, write):
    needs_card("9.0", "--fast")
    context = on_gpu(write(TinyModel("Q4_K", Shape(layers=2))))
    ran = launches(machine, lambda: extend(context, context.create_sequence(), [7] * 20))
    assert ran["matmul_mma_32"] == 4 * 2 + 1


def test_many_replies_share_one_graph(machine, needs_card, write):
    needs_card("9.0", "--fast")
    with Llama(write(TinyModel("Q8_0", Shape(width=64, hidden=64, heads=2, layers=1)))) as llm:
        before = machine.counters()
        llm.batch([[token] for token in range(12)], max_tokens=8, logit_bias={7: 100})
        assert machine.counters()["graph_launches"] - before["graph_launches"] >= 6
        assert machine.counters()["graphs_built"] - before["graphs_built"] == 1


@pytest.mark.parametrize(
    ("broken", "left"),
    [
        (["matmul_mma_16"], "products=wmma attention=(?!rows)"),
        (["matmul_mma_32"], "products=wmma"),
        (["matmul_mma_64", "matmul_tensor"], "products=dp4a attention=(?!rows)"),
    ],
)
def test_a_kernel_that_fails_gives_way_to_the_next(machine, needs_card, write, broken, left):
    needs_card("9.0", " ".join(f"--fast --idle {kernel}" for kernel in broken))
    model = TinyModel("Q8_0", Shape(width=64, hidden=64, heads=2, layers=1))
    with pytest.warns(DeviceWarning, match=f"runs on cuda:0, but .*slower kernels \\({left}"):
        llm = Llama(path := write(model), device="cuda")
    with llm:
        assert not launches(machine, lambda: llm.eval(range(40))).keys() & set(broken)
    assert_no_worse_than_cpu(on_gpu(path), model, path, (40, 20, 6))


def test_a_forced_kernel_is_used_or_refused(machine, needs_card, small_model, monkeypatch):
    needs_card("9.0", "--fast")
    monkeypatch.setenv(VARIABLE, "attention=rows, products=dp4a")
    with Llama(small_model, device="cuda") as llm:
        assert kernels_of(llm).endswith("products=dp4a attention=rows")
    monkeypatch.setenv(VARIABLE, "products=fast")
    with pytest.raises(InvalidArgumentError, match=r"'products=fast', but .*products=mma"):
        Llama(small_model, device="cuda")
    machine.reset("--cc 9.0 --fast --idle matmul_tensor")
    monkeypatch.setenv(VARIABLE, "products=wmma")
    with pytest.raises(DeviceError, match="failed its self-check"):
        Llama(small_model, device="cuda")


def test_a_forced_kernel_that_the_card_lacks(needs_card, small_model, monkeypatch):
    needs_card("6.1")
    monkeypatch.setenv(VARIABLE, "products=mma")
    with pytest.raises(DeviceError, match=r"products=mma, but .*sm_61.* has no such kernel"):
        Llama(small_model, device="cuda")
