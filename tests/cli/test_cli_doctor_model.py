"""`surefoot doctor MODEL`: the forecast, held against real loads, and models that are unusable."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from support.doctor import doctor, only_finding
from support.hub_server import stand_in_hub
from support.plain_gguf import write_plain
from support.tiny_gguf import SMALL, Shape, Tensor, TinyModel, every_format
from support.troubleshooting import assert_documented
from surefoot import Llama
from surefoot.errors import InvalidArgumentError
from surefoot.native.context import Attention, Context, ContextSettings, Device, Output, Weights
from surefoot.native.forecast import forecast
from surefoot.native.model_file import ModelFile
from surefoot.native.system import system_info


@pytest.fixture(scope="module")
def giant_path(tmp_path_factory):
    """Three times the size of memory, in a small file: all its layers share their bytes."""
    shape = Shape(width=2048, hidden=2048, layers=0, heads=16, kv_heads=16, head_size=128)
    model = TinyModel("F32", replace(shape, context_length=256))
    matrix = Tensor.of(np.zeros((shape.width, shape.width)))
    model.metadata["llama.block_count"] = 3 * system_info().available_memory // (7 * 2**24) + 1
    for layer in range(model.metadata["llama.block_count"]):
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            model.tensors[f"blk.{layer}.{name}.weight"] = matrix
        for name in ("attn_norm", "ffn_norm"):
            model.tensors[f"blk.{layer}.{name}.weight"] = model.tensors["output_norm.weight"]
    return write_plain(model, tmp_path_factory.mktemp("giant") / "giant.gguf")


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("weights", [Weights.AUTO, Weights.COPY, Weights.MAPPED])
def test_the_forecast_is_what_loading_then_allocates(tmp_path, weights, tied):
    model = TinyModel(every_format(), Shape(tied_output=tied))
    settings = ContextSettings(context_length=128, weights=weights, device=Device.CPU)
    with closing(ModelFile(write_plain(model, tmp_path / "model.gguf"))) as file:
        found = forecast(file, settings)
        with closing(Context(file, settings)) as context:
            sequence = context.create_sequence()
            context.decode([(sequence, 1, position, Output.NONE) for position in range(128)])
            [planned], [real] = found.devices, context.placement()
    assert found.context_length == found.affordable_length == context.context_length
    assert (planned.device, range(planned.layer_count)) == (real.device, real.layers)
    assert (planned.weight_bytes, planned.cache_bytes) == (real.weight_bytes, real.cache_bytes)
    # A table that is only looked up stays in the file, but is not read for every token.
    table = 0 if tied or weights == Weights.COPY else model.tensors["token_embd.weight"].data.nbytes
    assert planned.streamed_bytes == real.mapped_bytes - table


def test_the_forecast_obeys_the_attention_mode(tmp_path):
    model = TinyModel("F32", replace(SMALL, context_length=16384))
    settings = ContextSettings(attention=Attention.BOTH_WAYS, device=Device.CPU)
    with (
        closing(ModelFile(write_plain(model, tmp_path / "model.gguf"))) as file,
        closing(Context(file, settings)) as context,
    ):
        assert forecast(file, settings).context_length == context.context_length < 16384


@pytest.mark.parametrize(
    "wrong",
    [
        {"context_length": -1},
        {"main_gpu": -1},
        {"tensor_split": (1, float("nan"))},
        {"threads": 5000},
    ],
)
def test_nonsense_is_refused(tiny_path, wrong):
    with closing(ModelFile(tiny_path)) as file, pytest.raises(InvalidArgumentError):
        forecast(file, ContextSettings(**wrong))


def test_the_flags_mean_what_they_do_for_run(tiny_path):
    report = doctor(tiny_path, "--ctx-size", 300, "--no-mmap")
    plan, llm = report["model"]["plan"], Llama(tiny_path, n_ctx=300, use_mmap=False)
    assert (report["others"], plan["fits"], plan["context_length"]) == ([], True, llm.n_ctx())
    assert plan["devices"][0]["weight_bytes"] == llm.placement[0].weight_bytes


def test_layers_for_a_gpu_that_is_not_there(tiny_path):
    message = only_finding(doctor(tiny_path, "--gpu-layers", 1), "warning", "model")
    assert message.startswith("The model is not where it was wanted: ")


def test_a_model_larger_than_memory(giant_path):
    report = doctor(giant_path)
    assert_documented("The model is larger than memory", only_finding(report, "warning", "model"))
    [cpu] = report["model"]["plan"]["devices"]
    assert cpu["weight_bytes"] < cpu["free_bytes"] < cpu["streamed_bytes"]
    assert not report["model"]["plan"]["fits"]
    message = only_finding(doctor(giant_path, "--no-mmap"), "error", "model")
    assert_documented("The weights need ... of memory", message)


def test_a_context_larger_than_memory(tmp_path):
    wide = TinyModel("Q4_0", Shape(width=32, hidden=32, heads=64, kv_heads=64, head_size=64))
    report = doctor(write_plain(wide, tmp_path / "wide.gguf"), "--ctx-size", 2**30)
    assert_documented("Memory has room for ... tokens", only_finding(report, "error", "model"))
    plan = report["model"]["plan"]
    # Two layers of keys and values in F16, in all but the spare eighth of memory.
    room = plan["devices"][0]["free_bytes"] * 7 / 8 / (2 * 2 * 64 * 64 * 2)
    assert (plan["affordable_length"], plan["fits"]) == (pytest.approx(room, rel=0.01), False)


def test_models_that_would_not_load(tiny_path, tmp_path):
    def fault(path):
        return only_finding(doctor(path), "error", "model")

    def variant(**metadata):
        return TinyModel("F32", SMALL, metadata=metadata).write(tmp_path / "variant.gguf")

    assert_documented("Model path does not exist", fault(path := tmp_path / "model.gguf"))
    path.write_text("<!doctype html>")
    assert_documented("not a GGUF file", fault(path))
    path.write_bytes(tiny_path.read_bytes()[:-1000])
    assert_documented("the file is cut off", fault(path))
    message = fault(variant(**{"general.architecture": "abacus"}))
    assert_documented("the architecture ... is not supported", message)
    assert "vocabulary kind 'abacus'" in fault(variant(**{"tokenizer.ggml.model": "abacus"}))


def test_the_hub_is_asked_only_with_download(tiny_path, tmp_path):
    with stand_in_hub(tmp_path) as hub:
        hub.publish("owner/tiny", {"tiny-F32.gguf": tiny_path.read_bytes()})
        message = only_finding(doctor("owner/tiny:F32"), "error", "model")
        assert_documented("has not been downloaded", message)
        assert ("--download" in message, hub.requests) == (True, [])
        fetched = doctor("owner/tiny:F32", "--download", "--quiet")["model"]
        hub.requests.clear()
        cached = doctor("owner/tiny:F32")["model"]
        assert (cached["path"], cached["plan"]["fits"], hub.requests) == (fetched["path"], True, [])
