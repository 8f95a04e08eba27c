"""The GPU runs towers, and rows of embeddings, as the CPU does."""

import numpy as np
import pytest
from gpu_reference import F16_ERROR, assert_close, on_cpu, on_gpu, relative_error

from support.sizes import some_quick
from support.tiny_gguf import Tensor
from support.tiny_vision import FAMILIES, SEEING_SHAPE, SeeingModel
from support.towers import Grid, Illustrated, encoded, noise_for, open_tower
from surefoot.errors import DeviceError
from surefoot.native.context import ContextSettings, Device


def on_both(paths, **size):
    """The GPU's embeddings and the CPU's."""
    gpu, cpu = (open_tower(*paths, place(paths[0])) for place in (on_gpu, on_cpu))
    results = [encoded(tower, noise_for(tower, **size)) for tower in (gpu, cpu)]
    assert gpu.is_on_gpu, gpu.notice
    return results


@pytest.mark.parametrize("family", some_quick(FAMILIES, ["qwen3vl", "mlp"]))
def test_each_family(card, tmp_path, family):
    assert_close(*on_both(SeeingModel(family, "F16").write(tmp_path)))


def test_a_quantized_tower(kind_of_card, tmp_path):
    model = SeeingModel("idefics3", "Q8_0")
    gpu, _ = on_both(model.write(tmp_path / "stored"))
    model.tower.tensors = {name: Tensor.of(t.values()) for name, t in model.tower.tensors.items()}
    _, exact = on_both(model.write(tmp_path / "exact"))
    assert relative_error(gpu, exact) < 4 * F16_ERROR  # Some cards round activations to 8 bits.


def test_clamps(kind_of_card, tmp_path):
    model = SeeingModel("pixtral")
    _, free = on_both(model.write(tmp_path / "free"))
    for name in ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_gate", "ffn_up", "ffn_down"):
        for end, bound in [("input_min", -1), ("input_max", 0.7), ("output_max", 0.9)]:
            model.tower.tensors[f"v.blk.0.{name}.{end}"] = Tensor.of(np.float32([bound]))
    gpu, cpu = on_both(model.write(tmp_path))
    assert_close(gpu, cpu)
    assert relative_error(cpu, free) > 0.1


@pytest.mark.parametrize("family", ["qwen3vl", "gemma3"])
def test_rows_of_embeddings(card, tmp_path, family):
    path, _ = SeeingModel(family).write(tmp_path)
    floats = SEEING_SHAPE.width * (2 if family == "qwen3vl" else 1)
    prompt = Illustrated(90, floats, Grid(3, 1, 2), Grid(30, 6, 8))
    expected = prompt.logits(on_cpu(path))
    context = on_gpu(path)
    assert_close(prompt.logits(context, 3, 5, 80, 81, 82, 90), expected)

    first = prompt.extend(context, sequence := context.create_sequence(), 20)
    state = context.export_sequence(sequence)
    context.move(ContextSettings(device=Device.REQUIRE_GPU, gpu_layers=1))
    rest = prompt.extend(context, context.import_sequence(state))
    assert_close(np.concatenate([first, rest]), expected)


@pytest.mark.full
def test_an_image_larger_than_its_arrays(gpu, tmp_path):
    assert_close(*on_both(SeeingModel("qwen3vl").write(tmp_path), rows=33, columns=32))


def test_without_room_it_takes_the_cpu_and_says_so(machine, tmp_path):
    paths = SeeingModel().write(tmp_path)
    context = on_gpu(paths[0])
    machine.set_faults("--fail alloc:1:2")
    tower = open_tower(*paths, context)
    assert not tower.is_on_gpu
    assert "memory" in tower.notice
    cpu = open_tower(*paths, on_cpu(paths[0]))
    assert np.array_equal(encoded(tower, noise_for(tower)), encoded(cpu, noise_for(cpu)))


def test_after_a_fault_it_loads_on_the_cpu(machine, tmp_path):
    paths = SeeingModel().write(tmp_path)
    tower = open_tower(*paths, context := on_gpu(paths[0]))
    expected = encoded(tower, noise_for(tower))
    machine.set_faults("--fail launch:9:719")
    with pytest.raises(DeviceError, match="719"):
        encoded(tower, noise_for(tower))
    tower.load(context, on_cpu=True)
    assert_close(expected, encoded(tower, noise_for(tower)))
