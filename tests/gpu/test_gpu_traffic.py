"""The hot kernels use the sectors that they load, and keep lanes to different banks."""

from contextlib import closing
from dataclasses import replace

import pytest
from gpu_reference import on_cpu, on_gpu

from support.decoding import extend, random_tokens, rows_for
from support.sizes import some_quick
from support.tiny_gguf import Shape, TinyModel
from surefoot.native.context import Cache, Output

Q8 = {"key_format": Cache.Q8_0, "value_format": Cache.Q8_0}
SECTOR_BYTES = 32


@pytest.fixture(autouse=True)
def _card_with_every_kernel(needs_card):
    """The usual card may get only the build's PTX for sm_70."""
    needs_card("9.0")


def traffic_of(machine, prefix, action):
    """What the action adds to the counts of each kernel whose name has the prefix."""
    before = machine.kernel_traffic()
    action()
    return {
        kernel: {name: n - before.get(kernel, {}).get(name, 0) for name, n in counts.items()}
        for kernel, counts in machine.kernel_traffic().items()
        if kernel.startswith(prefix) and counts != before.get(kernel)
    }


def assert_efficient(traffic):
    assert traffic
    for kernel, counts in traffic.items():
        assert counts["loaded_sectors"] > 0
        assert counts["shared_requests"] > 0
        assert counts["used_bytes"] >= 0.9 * SECTOR_BYTES * counts["loaded_sectors"], kernel
        assert counts["bank_conflicts"] == 0, kernel


def attention_traffic(machine, write, heads, size, count, cache, depth=224):
    """Of `count` tokens after `depth`, with one KV head."""
    shape = Shape(width=32, hidden=32, layers=1, heads=heads, kv_heads=1, head_size=size)
    path = write(TinyModel("F32", replace(shape, context_length=depth + count)))
    context, cpu = on_gpu(path, **cache), on_cpu(path, **cache)
    cpu.decode(rows_for(history := cpu.create_sequence(), random_tokens(depth), output=Output.NONE))
    sequence = context.import_sequence(cpu.export_sequence(history))
    return traffic_of(machine, "attend_", lambda: extend(context, sequence, random_tokens(count)))


@pytest.mark.parametrize("cache", [{}, Q8], ids=["F16", "Q8_0"])
@pytest.mark.parametrize(
    ("heads", "size"),
    [(4, 128), (8, 64), *(pytest.param(8, n, marks=pytest.mark.full) for n in (128, 256, 512))],
)
def test_attention_for_single_rows(machine, write, heads, size, cache):
    assert_efficient(attention_traffic(machine, write, heads, size, 1, cache))


def test_the_merging_of_splits(machine, write):
    """It is too small a part of its kernel's traffic to show in the whole. Its loads are the only
    large ones that are not through the read-only cache, which `loaded_bytes` counts."""
    heads, size, splits = 8, 128, 16
    (counts,) = attention_traffic(machine, write, heads, size, 1, {}, 128 * splits - 1).values()
    used = counts["used_bytes"] - counts["loaded_bytes"]
    assert used >= splits * heads * size * 4
    assert used >= 0.9 * (SECTOR_BYTES * counts["loaded_sectors"] - counts["loaded_bytes"])
    assert counts["bank_conflicts"] == 0


def test_eight_heads_share_one_reading_of_the_cache(machine, write):
    (counts,) = attention_traffic(machine, write, 8, 128, 1, {}).values()
    cache_bytes, query_bytes = 256 * 2 * 128 * 2, 8 * 128 * 4
    assert counts["loaded_bytes"] == cache_bytes + 2 * query_bytes  # There are two splits.


@pytest.mark.parametrize("cache", [{}, Q8], ids=["F16", "Q8_0"])
@pytest.mark.parametrize(
    "size", [128, *(pytest.param(n, marks=pytest.mark.full) for n in (64, 256, 512))]
)
@pytest.mark.parametrize("method", ["mma", pytest.param("wmma", marks=pytest.mark.full)])
def test_attention_for_prompts(machine, monkeypatch, write, method, size, cache):
    monkeypatch.setenv("SUREFOOT_CUDA_KERNELS", f"attention={method}")
    assert_efficient(attention_traffic(machine, write, 4, size, 32, cache))


def test_a_prompts_heads_share_one_copy_of_the_cache(machine, write):
    (counts,) = attention_traffic(machine, write, 4, 128, 32, {}).values()
    cache_bytes, query_bytes = 256 * 2 * 128 * 2, 32 * 4 * 128 * 4
    assert counts["loaded_bytes"] == cache_bytes + query_bytes


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("format", ["Q4_K", "Q6_K", "Q8_0", "F16"])
def test_products_for_generation(machine, write, format, count):
    context = on_gpu(write(TinyModel(format, Shape(width=512, hidden=1024, layers=1))))
    sequence = context.create_sequence()
    assert_efficient(traffic_of(machine, "matvec", lambda: extend(context, sequence, [7] * count)))


@pytest.mark.parametrize(
    ("method", "count", "format"),
    some_quick(
        [
            (method, count, format)
            for method, count in [
                ("mma", 1),
                ("mma", 4),
                ("mma", 16),
                ("mma", 64),
                ("dp4a", 64),
                ("wmma", 64),
            ]
            for format in ["IQ1_S", "IQ2_XS", "IQ3_S", "Q1_0", "Q2_0", "TQ1_0", "F8_E4M3"]
        ],
        [("mma", 1, "IQ2_XS")],
    ),
)
def test_products_of_low_bit_weights(machine, monkeypatch, write, method, count, format):
    """They load no more unused bytes than wider weights, beside which only activations waste any.

    Lanes look their points up all over a grid's table, which stays in the L1 cache. With equal rows
    they all ask for the same point, and such loads are not counted."""

    def unused_bytes(format):
        model = TinyModel(format, Shape(width=512, hidden=512, layers=1, vocab_size=288))
        for tensor in model.tensors.values():
            if tensor.format == format:
                tensor.data[:] = tensor.data[0]
        with closing(on_gpu(write(model))) as context:
            sequence = context.create_sequence()
            traffic = traffic_of(machine, "mat", lambda: extend(context, sequence, [7] * count))
        assert traffic
        assert not any(counts["bank_conflicts"] for counts in traffic.values())
        return sum(SECTOR_BYTES * c["loaded_sectors"] - c["used_bytes"] for c in traffic.values())

    monkeypatch.setenv("SUREFOOT_CUDA_KERNELS", f"products={method}")
    assert unused_bytes(format) <= unused_bytes("F16" if format == "F8_E4M3" else "Q8_0")


@pytest.mark.parametrize("count", [16, 32, 64])
@pytest.mark.parametrize("format", ["Q4_K", "Q6_K", pytest.param("Q8_0", marks=pytest.mark.full)])
def test_products_for_prompts(machine, write, format, count):
    context = on_gpu(write(TinyModel(format, Shape(width=512, hidden=1024, layers=1))))
    sequence = context.create_sequence()
    traffic = traffic_of(machine, "matmul_mma", lambda: extend(context, sequence, [7] * count))
    assert_efficient(traffic)


@pytest.mark.parametrize(
    ("method", "kernel", "format"),
    [
        ("dp4a", "matmul_dp4a", "Q4_K"),
        ("wmma", "matmul_tensor", "F16"),
        *(
            pytest.param(method, kernel, format, marks=pytest.mark.full)
            for method, kernel, formats in [
                ("dp4a", "matmul_dp4a", ["Q6_K", "Q8_0"]),
                ("wmma", "matmul_tensor", ["Q4_K", "Q6_K", "Q8_0"]),
            ]
            for format in formats
        ),
    ],
)
def test_the_other_products_for_prompts(machine, monkeypatch, write, method, kernel, format):
    monkeypatch.setenv("SUREFOOT_CUDA_KERNELS", f"products={method}")
    context = on_gpu(write(TinyModel(format, Shape(width=512, hidden=512, layers=1))))
    sequence = context.create_sequence()
    assert_efficient(traffic_of(machine, kernel, lambda: extend(context, sequence, [7] * 64)))
