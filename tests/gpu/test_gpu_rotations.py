"""Hadamard rotations of products' inputs. Each model is held against its unrotated twin."""

from contextlib import closing

import pytest
from gpu_reference import assert_close, assert_no_worse_than_cpu, in_batches, on_cpu, on_gpu
from tiny_families import TinyGptOss, TinyQwen35

from support.decoding import logits_of, random_tokens
from support.rotations import rotated
from support.sizes import full, some_quick
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, Shape, TinyModel
from surefoot import Llama
from surefoot.errors import DeviceError
from surefoot.native.model_file import ModelFile

# One batch for each kind of matrix kernel.
BATCHES = (12, 3, 1, 1)
TOKENS = random_tokens(sum(BATCHES))


def assert_as_unrotated(write, model, *arguments):
    got = in_batches(on_gpu(write(rotated(model, *arguments))), TOKENS, BATCHES)
    assert_close(got, logits_of(on_cpu(write(model)), TOKENS))


@pytest.mark.parametrize("model", [TinyQwen35, full(TinyGptOss)])
def test_every_kind_of_block(kind_of_card, write, model):
    assert_as_unrotated(write, model())


@pytest.mark.parametrize(
    "only", ["attn_k|gate_shexp|ssm_out", full("attn_gate|up_shexp|down_exps"), full("^output")]
)
def test_only_some_matrices(gpu, write, only):
    assert_as_unrotated(write, TinyQwen35(), 16, only)


@pytest.mark.parametrize(
    ("block", "hidden"),
    some_quick([(1, 5), (8, 40), (64, 320), (1024, 2048), (8192, 8192)], [(1024, 2048)]),
)
def test_any_size_of_block(gpu, write, block, hidden):
    model = TinyModel("F32", Shape(32, hidden, layers=1, heads=1, kv_heads=1))
    assert_as_unrotated(write, model, block, "ffn_down")


@pytest.mark.full
def test_low_bit_weights(kind_of_card, write):
    """Only the keys count here, since any weights are the rotation of some others."""
    model = TinyModel("PQ2_0", Shape(layers=1))
    model.metadata = rotated(model, 128).metadata
    assert_no_worse_than_cpu(on_gpu(path := write(model)), model, path, BATCHES)


@pytest.mark.full
@pytest.mark.parametrize("settings", [{"cpu_expert_layers": 2}, {"gpu_layers": 1}], ids=str)
def test_streamed_weights(machine, write, settings):
    machine.reset("--fast")
    model, tokens = TinyQwen35(), random_tokens(130)
    context = on_gpu(write(rotated(model)), **settings)
    before = machine.kernel_launches()["repack_panels"]
    assert_close(logits_of(context, tokens), logits_of(on_cpu(write(model)), tokens))
    assert machine.kernel_launches()["repack_panels"] > before


def test_an_adapter_is_that_of_the_unrotated_model(gpu, write):
    adapter = TinyAdapter(base := TinyModel("F32", SMALL))
    with closing(ModelFile(write(adapter))) as file:
        context = on_gpu(write(rotated(base)), adapter=file)
    expected = logits_of(on_cpu(write(adapter.merged())), TOKENS)
    assert_close(in_batches(context, TOKENS, BATCHES), expected)


def test_products_of_one_input_share_its_rotation(machine, write):
    machine.reset("--fast")
    context = on_gpu(write(rotated(TinyModel("F32", SMALL))))
    before = machine.kernel_launches()["rotate_input"]
    logits_of(context, [7])
    assert machine.kernel_launches()["rotate_input"] - before == 4 * SMALL.layers + 1


def test_the_self_check_tries_it(machine, write):
    machine.reset("--fast --idle rotate_input")
    with pytest.raises(DeviceError, match="failed its self-check"):
        Llama(write(rotated(TinyModel("F32", SMALL))), device="cuda")
