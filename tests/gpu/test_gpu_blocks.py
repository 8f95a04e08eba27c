"""Whole models with the blocks that Llama lacks."""

import itertools
import re
from contextlib import closing

import numpy as np
import pytest
from gpu_reference import BATCHES, assert_close, in_batches, on_cpu, on_gpu
from tiny_families import (
    TINY_FAMILIES,
    TinyDeepSeek,
    TinyGemma4,
    TinyGptOss,
    TinyLfm,
    TinyNemotron,
    TinyQwen35,
)

from support.cuda_driver import Driver
from support.decoding import assert_same_bits, extend, logits_of, random_tokens, rows_for
from support.sim_gpu import ROOT
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import SMALL, TinyModel
from surefoot import Llama
from surefoot.errors import NumericError
from surefoot.native.context import Output
from surefoot.native.model_file import ModelFile
from surefoot.native.system import check_gpu

TOKENS = random_tokens(sum(BATCHES))


@pytest.mark.parametrize("model", TINY_FAMILIES)
def test_in_batches_of_each_size(kind_of_card, write, model):
    path = write(model())
    assert_close(in_batches(on_gpu(path), TOKENS), logits_of(on_cpu(path), TOKENS))


def test_the_self_check_of_everything(kind_of_card, request):
    health = check_gpu(0)
    assert health.free_memory > 0
    if "machine" in request.fixturenames:
        header = (ROOT / "vendor/engine/src/backends/cuda/kernels/params.h").read_text()
        common, tensor, mma = (
            set(re.findall(r"X\((\w+), \w+\)", part))
            for part in re.split(r"#define SF_CUDA_\w+_KERNELS", header)[1:]
        )
        ran = set(request.getfixturevalue("machine").kernel_launches())
        expected = common
        if health.uses_tensor_cores:
            expected = (common - {"matmul_dp4a"}) | tensor
        if ran & mma:  # Code that was built for sm_70 has none.
            expected = (expected | mma) - {f"attend_tiles_{size}" for size in (64, 128, 256)}
        assert ran == expected


def test_a_row_wider_than_the_block_that_norms_it(gpu, write):
    model = TinyGemma4("f", shared=0, width=1100)
    path = write(model)
    assert_close(
        in_batches(on_gpu(path), TOKENS[:12], (9, 2, 1)), logits_of(on_cpu(path), TOKENS[:12])
    )


@pytest.mark.parametrize("model", TINY_FAMILIES)
def test_split_across_devices_with_few_rows_wanted(gpu, write, model):
    """Some devices then have no layer in one of the stores."""

    def run(context):
        rows = rows_for(context.create_sequence(), TOKENS[:14])
        kinds = {3: Output.HIDDEN, 9: Output.LOGITS, 13: Output.LOGITS}
        return context.decode([(*row[:3], kinds.get(row[2], Output.NONE)) for row in rows])

    path = write(model("sfsfs", shared=1) if model is TinyGemma4 else model())
    several = Driver().device_count() > 1
    fewest = 3 if model is TinyGemma4 else 1  # Its last layers share a cache.
    context = on_gpu(path, **{"tensor_split": (1, 1)} if several else {"gpu_layers": fewest})
    assert len(context.placement()) > 1
    got, expected = run(context), run(on_cpu(path))
    assert_close(got.logits, expected.logits)
    assert_close(got.hidden, expected.hidden)


@pytest.mark.parametrize("output", [Output.NONE, Output.LOGITS])
@pytest.mark.parametrize("layers", ["aee", "me", "e"])
def test_rows_are_dropped_before_layers_that_remember_nothing(gpu, write, layers, output):
    def run(context):
        rows = rows_for(sequence := context.create_sequence(), TOKENS[:12], output=Output.NONE)
        rows[10] = (*rows[10][:3], output)
        first = context.decode(rows).logits
        return np.concatenate([first, extend(context, sequence, TOKENS[12:13])])

    path = write(TinyNemotron(layers))
    expected = logits_of(on_cpu(path), TOKENS[:13])[[12] if output is Output.NONE else [10, 12]]
    assert_same_bits(run(on_cpu(path)), expected)
    assert_close(run(on_gpu(path)), expected)


@pytest.mark.parametrize(
    ("model", "rank"),
    [
        (lambda: TinyModel("F32", SMALL), 33),
        pytest.param(TinyQwen35, 4, marks=pytest.mark.full),
    ],
    ids=["llama", "qwen35moe"],
)
def test_an_adapter(kind_of_card, write, model, rank):
    base = model()
    names = [n for n, t in base.tensors.items() if t.data.ndim == 2 and "conv" not in n]
    adapter = TinyAdapter(base, [n for n in names if "embd" not in n], rank=rank, format="F16")
    with closing(ModelFile(write(adapter))) as file:
        got = in_batches(on_gpu(write(base), adapter=file, adapter_scale=0.3), TOKENS)
    assert_close(got, logits_of(on_cpu(write(adapter.merged(0.3))), TOKENS))


@pytest.mark.parametrize(
    ("model", "tensor", "value"),
    [
        (TinyGptOss, "blk.1.ffn_gate_inp.bias", np.nan),
        (TinyGptOss, "blk.1.ffn_gate_exps.bias", np.nan),
        (TinyGptOss, "blk.1.ffn_up_exps.bias", np.nan),
        (lambda: TinyQwen35("r"), "blk.0.ssm_dt.bias", np.nan),
        (lambda: TinyQwen35("r"), "blk.0.ffn_gate_inp_shexp.weight", np.nan),
        (lambda: TinyGemma4("f", shared=0), "output.weight", np.inf),
        (lambda: TinyDeepSeek(1), "blk.0.ffn_gate_inp.weight", np.nan),
        (lambda: TinyNemotron("e"), "blk.0.ffn_up_shexp.weight", np.nan),
        (lambda: TinyNemotron("m"), "blk.0.ssm_dt.bias", np.nan),
        (lambda: TinyLfm("f"), "blk.0.attn_gate.weight", np.nan),
    ],
    ids=[
        "router",
        "clamped gate",
        "clamped value",
        "decay",
        "gate",
        "logit cap",
        "groups",
        "squared relu",
        "mamba",
        "attention gate",
    ],
)
def test_nothing_launders_a_fault(gpu, write, model, tensor, value):
    spoiled = model()
    spoiled.tensors[tensor].data.view(np.float32).reshape(-1)[-1] = value
    path = write(spoiled)
    for context, count in itertools.product((on_gpu(path), on_cpu(path)), (1, 9)):
        with pytest.raises(NumericError, match="non-finite"):
            logits_of(context, TOKENS[:count])


def test_without_mmap_no_table_is_read_again(gpu, write):
    path = write(TinyGemma4("s", shared=0))
    expected = logits_of(on_cpu(path), TOKENS[:3])
    with Llama(path, device="cuda", use_mmap=False, logits_all=True) as llm:
        path.write_bytes(b"")
        llm.eval(TOKENS[:3])
        assert_close(llm.scores[:3], expected)
