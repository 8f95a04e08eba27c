"""A reply about a picture survives a GPU that fails, or fills up."""

import itertools
import warnings
from dataclasses import replace

import numpy as np
import pytest
from gpu_reference import F16_ERROR, all_free_memory_taken, layers_by_device, relative_error

from support.decoding import assert_same_bits
from support.seeing import REPLY, about, chat_logits, record_tiles, seeing, seeing_files
from support.sim_gpu import run_python
from support.sizes import full
from support.tiny_vision import SEEING_SHAPE
from surefoot import Llama
from surefoot.errors import DeviceError, DeviceWarning
from surefoot.native.tower import Tower


def on_gpu(family, **options):
    return seeing(family, device="auto", speculate=False, **options)


def on_cpu(family, messages):
    return chat_logits(seeing(family), messages)


def assert_near(actual, exact):
    """A tower's layers come before the model's, and round as much."""
    assert max(map(relative_error, actual, exact)) < 4 * F16_ERROR


@pytest.fixture
def places(monkeypatch):
    """A list that gains where each tile is finished."""
    places, advance = [], Tower.advance

    def recording(tower):
        if (embeddings := advance(tower)) is not None:
            places.append("gpu" if tower.is_on_gpu else "cpu")
        return embeddings

    monkeypatch.setattr(Tower, "advance", recording)
    return places


def fail_in_next_tile(machine, monkeypatch, fault):
    begin = Tower.begin

    def begin_once(tower, pixels):
        monkeypatch.setattr(Tower, "begin", begin)
        begin(tower, pixels)
        machine.set_faults(fault)

    monkeypatch.setattr(Tower, "begin", begin_once)


@pytest.mark.parametrize(
    ("family", "code"), [("gemma3", 999), full("qwen3vl", 719), full("idefics3", 2)]
)
def test_a_fault_in_the_tower(machine, monkeypatch, places, family, code):
    expected = [on_cpu(family, about(seed)) for seed in (0, 1)]
    machine.reset("--fast")
    places.clear()
    with on_gpu(family) as llm:
        fail_in_next_tile(machine, monkeypatch, f"--fail launch:3:{code}")
        with pytest.warns(DeviceWarning, match=f"error {code} .*carries on") as caught:
            assert_same_bits(chat_logits(llm, about(0)), expected[0])
        assert (len(caught), {*places}) == (1, {"cpu"})
        assert machine.counters()["live_device_bytes"] == 0

        assert_near(chat_logits(llm, about(1)), expected[1])
        assert places[-1] == ("cpu" if code == 719 else "gpu")


@pytest.mark.parametrize("family", ["qwen3vl", full("gemma3"), full("pixtral")])
def test_a_fault_in_the_reply_encodes_nothing_again(machine, monkeypatch, family):
    expected, seen = on_cpu(family, about()), []

    def record(_, scores):
        seen.append(np.nan_to_num(scores, neginf=0))
        if len(seen) == 2:
            machine.set_faults("--fail launch:1:719")
        return scores

    machine.reset("--fast")
    tiles = record_tiles(monkeypatch)
    with on_gpu(family) as llm, pytest.warns(DeviceWarning, match="error 719"):
        llm.create_chat_completion(about(), **REPLY, logits_processor=record)
    assert len(seen) == len(expected)
    assert_near(seen, expected)
    assert len(tiles) == 1


@pytest.mark.full
def test_a_saved_state_replays_its_picture_after_a_fault(machine):
    (cpu := seeing("qwen3vl")).create_chat_completion(about(), **REPLY)
    state = cpu.save_state()
    cpu.eval([65])
    machine.reset("--fast")
    with on_gpu("qwen3vl") as llm:
        llm.load_state(state)
        machine.set_faults("--fail launch:1:719")
        with pytest.warns(DeviceWarning, match="error 719"):
            llm.eval([65])
        assert_same_bits(llm.scores[-1], cpu.scores[-1])


@pytest.mark.full
def test_raising_instead(machine, monkeypatch, places):
    expected = on_cpu("mlp", about())
    machine.reset("--fast")
    with on_gpu("mlp", on_device_error="raise") as llm:
        fail_in_next_tile(machine, monkeypatch, "--fail launch:3:102")
        with pytest.raises(DeviceError, match="error 102"):
            chat_logits(llm, about())
        assert_near(chat_logits(llm, about()), expected)
        assert places[-1] == "gpu"


@pytest.mark.full
def test_a_gpu_that_starts_computing_nan(machine, monkeypatch):
    expected = on_cpu("mlp", about())
    with on_gpu("mlp") as llm:
        fail_in_next_tile(machine, monkeypatch, "--corrupt nan")
        with pytest.warns(DeviceWarning) as caught:
            assert_same_bits(chat_logits(llm, about()), expected)
    tower, model = (str(each.message) for each in caught)
    assert "Pictures are encoded on the CPU, because the GPU could not encode one" in tower
    assert "failed the finite check" in model


@pytest.mark.full
def test_a_tower_without_room_runs_on_the_cpu(machine, places):
    expected = [on_cpu("mlp", about(seed)) for seed in (0, 1)]
    machine.reset("--fast --vram-mb 256")
    places.clear()
    with on_gpu("mlp", n_ctx=256) as llm:
        with all_free_memory_taken(), pytest.warns(DeviceWarning, match="encoded on the") as caught:
            logits = [chat_logits(llm, about(seed)) for seed in (0, 1)]
        assert_near(np.concatenate(logits), np.concatenate(expected))
        assert (len(caught), places, [*layers_by_device(llm)]) == (1, ["cpu"] * 2, ["cuda:0"])


@pytest.mark.full
def test_mmproj_offload_keeps_it_there_in_silence(machine, places):
    machine.reset("--fast")
    with on_gpu("mlp", mmproj_offload=False) as llm:
        logits = chat_logits(llm, about())
        assert (places, [*layers_by_device(llm)]) == (["cpu"], ["cuda:0"])
    assert_near(logits, on_cpu("mlp", about()))


@pytest.mark.full
def test_a_tower_gives_way_to_the_cache(machine, places):
    """A page of this model is 2 MiB, so each is an allocation."""
    shape = replace(SEEING_SHAPE, heads=16, kv_heads=16, head_size=256, layers=2)
    machine.reset("--fast --vram-mb 256")
    with Llama(seeing_files("qwen3vl", shape=shape)[0], speculate=False) as llm:
        llm.create_chat_completion(about(0, "?"), **REPLY)
        with all_free_memory_taken():
            llm.eval([65] * 64)
        llm.create_chat_completion(about(1, "?"), **REPLY)
        assert (places, [*layers_by_device(llm)]) == (["gpu"] * 2, ["cuda:0"])


@pytest.mark.full
@pytest.mark.parametrize("mishap", ["fork", "hang"])
def test_a_tower_whose_gpu_is_out_of_reach_is_given_up(machine, mishap):
    source = f"""
import ctypes, os, pytest
from support.decoding import assert_same_bits
from support.seeing import about, chat_logits, seeing
from surefoot.errors import DeviceWarning

expected, llm = chat_logits(seeing("mlp"), about(1)), seeing("mlp", device="auto")
chat_logits(llm, about(0))
if {mishap == "hang"}:
    ctypes.CDLL(os.environ["SUREFOOT_CUDA_DRIVER"]).sim_gpu_set_faults(b"--fail hang")
elif os.fork():
    assert os.wait()[1] == 0
    chat_logits(llm, about(1))
    assert llm.placement[-1].device == "cuda:0"
    raise SystemExit
with pytest.warns(DeviceWarning, match="timed out|'spawn'"):
    assert_same_bits(chat_logits(llm, about(1)), expected)
llm.close()
"""
    run = run_python(source, "--fast", env={"SUREFOOT_GPU_TIMEOUT": "2"})
    assert (run.returncode, run.stats["violations"]) == (0, 0), run.stderr


@pytest.mark.parametrize(("code", "stride"), [full(999, 3), full(719, 7)])
def test_no_failed_call_gives_a_wrong_answer_or_leaks(machine, code, stride):
    expected = on_cpu("mlp", about(0, "?"))
    for call in itertools.count(1, stride):
        machine.reset("--fast")
        with on_gpu("mlp") as llm, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeviceWarning)
            machine.set_faults(f"--fail any:{call}:{code}")
            assert_near(chat_logits(llm, about(0, "?")), expected)
        counters = machine.counters()
        assert counters["violations"] == 0, (call, machine.last_violation())
        left = [counters[name] for name in ("live_device_bytes", "live_host_bytes", "live_objects")]
        assert left == [0, 0, 0], call
        if not counters["faults"]:
            break
    assert call > 100
