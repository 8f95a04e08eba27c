"""`surefoot convert` on GGUF files, and the mixes of types."""

import tracemalloc

import gguf
import numpy as np
import pytest
from quantize_checks import bytes_in, rounded, types_in

from support.commands import run_command
from support.family_files import family_gguf, read_contents
from support.hf_families import FAMILIES
from support.interrupts import interrupt_at
from support.sizes import some_quick
from support.split_gguf import write_parts
from support.tiny_gguf import Shape, Tensor, TinyModel, write_gguf
from surefoot import Llama
from surefoot.errors import ModelWarning
from surefoot.store import WEIGHT_FORMATS, convert_model


def convert(source, destination, weight_format):
    return convert_model(source, destination, weight_format=weight_format, progress=False)


def refusal(source, *flags):
    return run_command("convert", source, "-q", "--format", "q4_k_m", *flags).error


@pytest.mark.parametrize("weight_format", some_quick(WEIGHT_FORMATS, ["q4_k_m", "q8_0"]))
def test_safetensors_and_their_gguf_give_the_same_model(
    wide_folder, wide_gguf, here, weight_format
):
    first, second = (convert(s, here / s.name, weight_format) for s in (wide_folder, wide_gguf))
    assert bytes_in(first) == bytes_in(second)
    assert read_contents(first).metadata == read_contents(second).metadata
    with Llama(second, device="cpu") as llm:
        assert llm("Hello", max_tokens=1)["usage"]["prompt_tokens"] > 0


def test_the_usual_mix_of_q4_k_m(here):
    source = TinyModel("F16", Shape(layers=8, hidden=288)).write(here / "a.gguf")
    types = types_in(convert(source, here / "b.gguf", "q4_k_m"))

    def by_layer(name):
        return " ".join(types[f"blk.{layer}.{name}.weight"] for layer in range(8))

    assert by_layer("attn_v") == "Q6_K Q4_K Q4_K Q6_K Q4_K Q4_K Q6_K Q6_K"
    assert by_layer("ffn_down") == "Q8_0 Q5_0 Q5_0 Q8_0 Q5_0 Q5_0 Q8_0 Q8_0"
    assert set(by_layer("ffn_up").split()) == {"Q4_K"}
    ends = (types[f"{name}.weight"] for name in ("token_embd", "output_norm", "output"))
    assert list(ends) == ["Q4_K", "F32", "Q6_K"]


@pytest.mark.parametrize("name", some_quick(FAMILIES, ["qwen35moe", "gpt-oss-mxfp4"]))
def test_every_family_still_runs(name, here):
    direct = FAMILIES[name].gguf(here, "q4_k_m")
    through_gguf = convert(family_gguf(name, "f16"), here / "b.gguf", "q4_k_m")
    assert types_in(direct).keys() == types_in(through_gguf).keys()
    for path in direct, through_gguf:
        assert {"Q5_0", "Q4_K"} & set(types_in(path).values())
        Llama(path, device="cpu").close()


def test_metadata_is_kept_as_it_is_stored_but_for_the_old_files_own(here):
    own = {"general.alignment": 64, "quantize.imatrix.file": "old", "general.file_type": 1}
    odd = {"odd.small": gguf.GGUFValue(-3, gguf.GGUFValueType.INT8), "odd.list": [0.5, 2.0]}
    source = TinyModel("F16", metadata=own | odd).write(here / "a.gguf")
    before, after = (
        {
            key: (field.types, field.contents())
            for key, field in gguf.GGUFReader(path).fields.items()
        }
        for path in (source, convert(source, here / "b.gguf", "q5_k_s"))
    )
    assert after.pop("general.file_type")[1] == gguf.LlamaFileType.MOSTLY_Q5_K_S
    assert after.pop("general.quantization_version")[1] == 2
    del before["GGUF.kv_count"], after["GGUF.kv_count"]
    assert after == {key: value for key, value in before.items() if key not in own}


def test_a_split_model_becomes_one_file(here):
    model = TinyModel("F16")
    whole = convert(model.write(here / "a.gguf"), here / "b.gguf", "q4_k_m")
    parts = write_parts(model, here, [0, 7])
    assert run_command("convert", parts[1], "--format", "Q4_K_M", "-q").output == (
        f"{here / 'tiny-Q4_K_M.gguf'}\n"
    )
    assert (here / "tiny-Q4_K_M.gguf").read_bytes() == whole.read_bytes()
    assert "source file" in refusal(parts[0], "-o", parts[2])
    parts[2].unlink()
    assert "part 3 of 3" in refusal(parts[0], "-o", "c.gguf")


def test_f32_beside_mxfp4_experts_is_quantized(here):
    types = types_in(convert(family_gguf("gpt-oss-mxfp4"), "a.gguf", "q8_0"))
    assert (types["blk.0.attn_q.weight"], types["blk.0.ffn_up_exps.weight"]) == ("Q8_0", "MXFP4")


def test_a_created_model_is_converted_by_its_name(wide_gguf, here):
    (here / "Modelfile").write_text(f"FROM {wide_gguf}\nSYSTEM Be brief.", "utf-8")
    assert run_command("create", "brief:big", "-q").status == 0
    with pytest.warns(ModelWarning, match="Only the weights of brief:big"):
        path = convert("brief:big", None, "q4_0")
    assert path == here / "brief-Q4_0.gguf"
    assert bytes_in(path) == bytes_in(convert(wide_gguf, "a.gguf", "q4_0"))


def test_nothing_is_replaced_unasked(wide_gguf, here):
    (taken := here / "wide-Q4_K_M.gguf").write_bytes(b"GGUF of the user's")
    assert "exists" in refusal(wide_gguf)
    (here / "link.gguf").symlink_to(wide_gguf)
    assert "source file" in refusal("link.gguf", "-o", wide_gguf)
    assert taken.read_bytes() == b"GGUF of the user's"


def test_a_quantized_file_is_only_made_smaller_and_with_a_warning(here):
    model = TinyModel("Q6_K")
    source = model.write(here / "a.gguf")
    with pytest.warns(ModelWarning, match=r"quantized already \(Q6_K\)"):
        smaller = convert(source, here / "b.gguf", "q4_k_s")
    assert bytes_in(smaller)["output.weight"] == bytes_in(source)["output.weight"]
    assert "worse and no smaller" in refusal(smaller, "--format", "q6_k")
    decoded = read_contents(convert(source, here / "c.gguf", "f32"))
    name = "blk.1.ffn_up.weight"
    np.testing.assert_array_equal(decoded.values(name), model.tensors[name].values())


def test_files_that_are_no_model(here):
    adapter = {"general.architecture": "llama", "general.type": "adapter"}
    write_gguf(
        here / "a.gguf", adapter, {"blk.0.attn_q.weight.lora_a": Tensor.of(np.ones((2, 32)))}
    )
    assert "no language model" in refusal("a.gguf")
    (here / "b.gguf").write_text("Hello, this is a text")
    assert "not a GGUF file" in refusal("b.gguf")


@pytest.mark.parametrize(
    "name", ["blk.1.ffn_up.weight", "blk.0.attn_output.weight", "output_norm.weight"]
)
def test_a_nan_is_an_error_and_leaves_nothing(here, name):
    model = TinyModel("F16")
    model.tensors[name].corrupt(np.nan)
    assert f"{name} holds NaN" in refusal(source := model.write(here / "a.gguf"))
    assert list(here.iterdir()) == [source]


def test_ctrl_c_leaves_nothing(wide_gguf, here):
    with interrupt_at(50, ("surefoot.native.quantizer",)) as raised:
        convert(wide_gguf, "b.gguf", "q4_k_m")
    assert raised
    assert not list(here.iterdir())


def test_memory_is_bounded_by_a_slice(here):
    model = TinyModel("F16", Shape(layers=1))
    model.tensors["blk.0.ffn_down.weight"] = Tensor.of(np.ones((256, 1 << 16), "f2"), "F16")
    source = model.write(here / "a.gguf")
    tracemalloc.start()
    try:
        convert(source, here / "b.gguf", "q3_k_s")
        assert tracemalloc.get_traced_memory()[1] < source.stat().st_size / 2
    finally:
        tracemalloc.stop()


def test_large_channels_are_guessed_from_the_weights(here):
    model, large = TinyModel("F32"), slice(5, None, 32)
    model.tensors["blk.0.attn_output.weight"].data.view("f4")[large] *= 4
    result = read_contents(convert(model.write(here / "a.gguf"), here / "b.gguf", "q4_k_s"))
    values = model.tensors[name := "blk.1.attn_q.weight"].values()
    guessed, unaware = (
        np.linalg.norm((each - values)[:, large])
        for each in (result.values(name), rounded(values, "Q4_K"))
    )
    assert guessed < 0.5 * unaware
