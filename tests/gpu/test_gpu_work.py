"""What a token costs, by the stand-in's counters, and which kernels do the work."""

import pytest

from support.tiny_gguf import Shape, TinyModel, every_format
from surefoot import Llama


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
    assert spent["launches"] <= 8 * layers * count
    assert spent["syncs"] == spent["graph_launches"] == gpus * count
    assert spent["graphs_built"] == 0


@pytest.mark.parametrize(
    ("capability", "used", "unused"),
    [
        ("6.1", {"matmul_dp4a", "attend_rows"}, {"matmul_tensor", "attend_tiles_64"}),
        ("7.0", {"matmul_tensor", "attend_tiles_64"}, {"matmul_dp4a", "matvec_several"}),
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
