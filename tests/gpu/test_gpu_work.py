"""What a token costs, by the stand-in's counters, and which kernels do the work."""

import pytest
from gpu_reference import BATCHES, in_batches, on_cpu, on_gpu
from tiny_families import TINY_FAMILIES, TinyGemma4, TinyGptOss, TinyQwen35

from support.decoding import extend, random_tokens
from support.tiny_gguf import Shape, TinyModel, every_format
from surefoot import Llama
from surefoot.native.context import Output


def cost(machine, action):
    before = machine.counters()
    action()
    return {name: value - before[name] for name, value in machine.counters().items()}


@pytest.mark.parametrize("gpus", [1, 3])
def test_a_generated_token_is_one_graph_and_one_sync_a_device(machine, write, gpus):
    layers, count = 6, 10
    machine.reset(f"--fast --gpus {gpus}")
    with Llama(
        write(TinyModel(every_format(), Shape(layers=layers))), tensor_split=[1] * gpus
    ) as llm:
        tokens = llm.generate(range(58))  # The tokens counted cross into a new page.
        next(tokens), next(tokens)
        before = machine.counters()
        for _ in range(count):
            next(tokens)
        spent = {name: value - before[name] for name, value in machine.counters().items()}
    assert spent["launches"] <= 6 * layers * count
    assert spent["syncs"] == spent["graph_launches"] == gpus * count
    assert spent["graphs_built"] == 0


@pytest.mark.parametrize(
    ("capability", "used", "unused"),
    [
        ("6.1", {"matmul_dp4a", "attend_rows_64x4"}, {"matmul_tensor", "attend_tiles_64"}),
        ("7.0", {"matmul_tensor", "attend_tiles_64"}, {"matmul_dp4a", "matvec_several"}),
        ("9.0", {"matmul_mma_32"}, {"matmul_dp4a", "matmul_tensor", "matvec_several"}),
    ],
)
def test_prompts_use_tiles(machine, needs_card, write, capability, used, unused):
    needs_card(capability)
    with Llama(write(TinyModel("Q4_K"))) as llm:
        before, syncs = machine.kernel_launches(), machine.counters()["syncs"]
        llm.eval(range(30))
        ran = {name for name, n in machine.kernel_launches().items() if n > before.get(name, 0)}
        assert machine.counters()["syncs"] == syncs + 1
    assert used <= ran
    assert not unused & ran


@pytest.mark.parametrize("model", TINY_FAMILIES)
def test_any_block_stays_within_the_one_graph(machine, write, model):
    machine.reset("--fast")
    context = on_gpu(write(model()))
    sequence = context.create_sequence()
    for tokens in (random_tokens(60), [7]):
        extend(context, sequence, tokens)
    spent = cost(machine, lambda: extend(context, sequence, random_tokens(8, 1), chunk=1))
    assert (spent["syncs"], spent["graph_launches"], spent["graphs_built"]) == (8, 8, 0)


@pytest.mark.parametrize("sequences", [1, 4])
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda layers: TinyModel("Q8_0", Shape(width=32, hidden=32, layers=layers)), 5),
        (TinyGptOss, 6),
    ],
    ids=["dense", "experts"],
)
def test_the_launches_of_a_layer_in_generation(machine, write, model, expected, sequences):
    def launches(layers):
        context = on_gpu(write(model(layers)))
        rows = [(context.create_sequence(), 7, 0, Output.LOGITS) for _ in range(sequences)]
        return cost(machine, lambda: context.decode(rows))["launches"]

    machine.reset("--fast")
    assert launches(4) - launches(2) == 2 * expected


def test_experts_on_the_cpu_cost_a_graph_and_a_wait_each(machine, write):
    layers = 20
    machine.reset("--fast")
    context = on_gpu(write(TinyGptOss(layers)), cpu_expert_layers=layers)
    extend(context, sequence := context.create_sequence(), [7])
    spent = cost(machine, lambda: extend(context, sequence, [8]))
    assert (spent["syncs"], spent["graph_launches"]) == (layers + 1, layers + 1)
    assert spent["graphs_built"] == 0


def test_idle_experts_cost_nothing(machine, write):
    def costs(experts):
        model = TinyQwen35("a", width=64, hidden=128, experts=experts, used=2)
        model.tensors["token_embd.weight"].data.view("f4")[:, 0] += 100  # All choose the same two.
        model.tensors["blk.0.ffn_gate_inp.weight"].data.view("f4")[1:-1] = 0
        context = on_gpu(write(model))
        return [
            cost(machine, lambda n=count: extend(context, context.create_sequence(), [7] * n))
            for count in (1, 12)
        ]

    for few, many in zip(costs(4), costs(32), strict=True):
        assert (many["launches"], many["loaded_bytes"]) == (few["launches"], few["loaded_bytes"])
        assert few["loaded_bytes"] > 2 * 3 * 64 * 128 * 4


def test_experts_are_uploaded_in_few_copies(machine, write):
    def copies(experts):
        path = write(TinyGptOss(width=128, experts=experts))
        return cost(machine, lambda: on_gpu(path).close())["copies"]

    machine.reset("--fast")
    assert copies(128) == copies(4)


def test_a_window_costs_the_same_at_any_length(machine, write):
    def costs(length):
        sequence = context.import_sequence(cpu.export_sequence(history(length)))
        return [
            cost(machine, lambda n=count: extend(context, sequence, [7] * n))["loaded_bytes"]
            for count in (1, 20)
        ]

    def history(length):
        extend(cpu, sequence := cpu.create_sequence(), random_tokens(length))
        return sequence

    path = write(TinyGptOss(1))
    context, cpu = on_gpu(path, context_length=2048), on_cpu(path)
    assert costs(128) == costs(896)


@pytest.mark.parametrize(
    ("model", "kernels"),
    [
        (lambda: TinyQwen35(head_size=256), {"delta_rule", "attend_mma_256", "group_slots"}),
        (lambda: TinyModel("F32", Shape(heads=6, kv_heads=1)), {"attend_rows_64x8"}),
        pytest.param(
            lambda: TinyGemma4(head_sizes=(128, 512)),
            {"attend_mma_128", "attend_tiles_512", "attend_rows_512x4", "cap_rows"},
            marks=pytest.mark.full,
        ),
    ],
    ids=["qwen35moe", "large groups", "gemma4"],
)
def test_the_self_check_runs_every_kernel_that_the_model_does(
    machine, needs_card, write, model, kernels
):
    needs_card("9.0", "--fast")
    context = on_gpu(write(model()))
    checked = machine.kernel_launches()
    in_batches(context, random_tokens(sum(BATCHES)))
    used = {name for name, n in machine.kernel_launches().items() if n > checked.get(name, 0)}
    assert kernels <= used <= set(checked)
