"""The kernels as sm_75 has them, with smaller products and without asynchronous copies.

Slow, since they need a build of their own for the simulator.
"""

import pytest
from gpu_reference import assert_close, assert_no_worse_than_cpu, in_batches, on_cpu, on_gpu

from support.decoding import logits_of, random_tokens
from support.tiny_gguf import FORMATS, Shape, TinyModel, every_format

pytestmark = pytest.mark.full


@pytest.fixture
def turing(machine, needs_card, monkeypatch):
    # The flag picks the code that runs. A build need not have any for sm_75 itself.
    needs_card("9.0", "--kernels turing")
    monkeypatch.setenv("SUREFOOT_CUDA_KERNELS", "products=mma,attention=mma")
    return machine


@pytest.mark.parametrize("formats", [FORMATS, ("IQ2_XS", "IQ3_S", "Q2_0", "TQ1_0", "F8_E4M3")])
def test_products(turing, write, formats):
    path = write(model := TinyModel(every_format(among=formats), Shape(layers=3)))
    assert_no_worse_than_cpu(on_gpu(path), model, path, (70, 20, 6, 1))
    assert {f"matmul_mma_{tokens}" for tokens in (16, 32, 64)} <= turing.kernel_launches().keys()


@pytest.mark.parametrize("size", [64, 128, 256])
def test_attention(turing, write, size):
    shape = Shape(width=32, hidden=32, layers=1, heads=3, kv_heads=1, head_size=size)
    path, tokens = write(TinyModel("F32", shape)), random_tokens(150)
    assert_close(in_batches(on_gpu(path), tokens, (140, 10)), logits_of(on_cpu(path), tokens))
    assert f"attend_mma_{size}" in turing.kernel_launches()
