"""Calibration measures what each matrix's errors cost, and spends a mix's bytes accordingly."""

from dataclasses import replace

import numpy as np
import pytest
from quantize_checks import rounded, types_in

from support.family_files import family_gguf, read_contents
from support.hf_families import FAMILIES
from support.sizes import some_quick
from support.texts import PROSE
from support.tiny_gguf import Shape, Tensor, TinyModel
from surefoot import Llama
from surefoot.convert.formats import SEARCHED_FORMATS
from surefoot.errors import InvalidArgumentError, ModelWarning
from surefoot.model.quality.calibration import calibration_on, measure
from surefoot.model.quality.divergence import measured
from surefoot.model.quality.sensitivity import sensitivities
from surefoot.store import convert_model

TOKENS = np.random.default_rng(0).integers(5, 300, (2, 32)).tolist()
BITS = ["Q2_K", "Q3_K", "IQ4_XS", "IQ4_NL", "Q4_K", "Q5_K", "Q5_0", "Q5_1", "Q6_K", "Q8_0"]
LOUD_LAYER = 3  # The usual mixes favour the first and the last.


def convert(source, name, weight_format, calibration=None):
    return convert_model(
        source, name, weight_format=weight_format, progress=False, calibration=calibration
    )


def calibrated(source, name, weight_format):
    (text := source.with_name("text.txt")).write_text(PROSE, "utf-8")
    return convert(source, name, weight_format, calibration_on(text, 256, progress=False))


def divergence(reference, other):
    def logits(path):
        with Llama(path, device="cpu", logits_all=True) as llm:
            for tokens in TOKENS:
                llm.reset()
                llm.eval(tokens)
                yield from llm.scores[: len(tokens)].copy()

    return measured(logits(reference), logits(other), np.ravel(TOKENS))["kl"].mean()


@pytest.fixture
def lopsided(here):
    """All but one layer add little to the stream."""
    model = TinyModel("F16", Shape(layers=8))
    table = model.tensors["token_embd.weight"].values()
    # Nothing multiplies it, so it keeps its type. Q3_K holds these values.
    model.tensors["token_embd.weight"] = Tensor.of(np.sign(table), "F16")
    for layer in set(range(8)) - {LOUD_LAYER}:
        for name in f"blk.{layer}.attn_output.weight", f"blk.{layer}.ffn_down.weight":
            model.tensors[name] = Tensor.of(0.1 * model.tensors[name].values(), "F16")
    return model.write(here / "lopsided.gguf")


@pytest.mark.parametrize("parts", [("attn_q", "attn_k"), ("ffn_down",)])
def test_a_sensitivity_is_the_divergence_that_rounding_causes(parts, here):
    model, names = TinyModel("F32"), tuple(f"blk.0.{part}.weight" for part in parts)
    source = model.write(here / "a.gguf")
    probe = convert(source, "probe.gguf", "q8_0")
    before = probe.read_bytes()
    found = sensitivities(probe, TOKENS, measure(probe, TOKENS), progress=False)
    assert probe.read_bytes() == before
    for name in names:
        model.tensors[name] = Tensor.of(rounded(model.tensors[name].values(), "Q4_K"))
    assert 0.5 < found[names] / divergence(source, model.write(here / "b.gguf")) < 1.5


@pytest.mark.parametrize("weight_format", some_quick(SEARCHED_FORMATS, ["q4_k_m"]))
def test_the_file_is_no_larger_and_nothing_is_below_its_format(lopsided, weight_format):
    path, usual = (
        make(lopsided, f"{make.__name__}.gguf", weight_format) for make in (calibrated, convert)
    )
    assert path.stat().st_size <= usual.stat().st_size
    types = {name: kind for name, kind in types_in(path).items() if kind != "F32"}
    assert weight_format.upper().startswith(min(types.values(), key=BITS.index))
    assert all(kind == types[name.replace("ffn_gate", "ffn_up")] for name, kind in types.items())


def test_the_bits_go_to_the_layer_that_matters(lopsided):
    probe, seen = convert(lopsided, "probe.gguf", "q8_0"), np.flip(TOKENS).tolist()
    sums = measure(probe, seen)
    whole = replace(sums, sensitivities=sensitivities(probe, seen, sums, progress=False))
    types = types_in(path := convert(lopsided, "a.gguf", "q3_k_m", whole))
    downs = [BITS.index(types[f"blk.{layer}.ffn_down.weight"]) for layer in range(8)]
    assert downs[LOUD_LAYER] > max(downs[LOUD_LAYER + 1 :])  # It magnifies earlier errors too.
    usual = convert(lopsided, "b.gguf", "q3_k_m", sums)
    assert divergence(lopsided, path) < 0.5 * divergence(lopsided, usual)


def test_a_huge_input_gets_a_type_with_short_blocks(here):
    """As GPT-2's output matrix has."""
    model = TinyModel("F32", Shape(layers=4))
    norm, output = (model.tensors[f"{name}.weight"].values() for name in ("output_norm", "output"))
    norm[7], output[:, 7] = 1000, 0
    model.tensors |= {"output_norm.weight": Tensor.of(norm), "output.weight": Tensor.of(output)}
    types = types_in(calibrated(model.write(here / "a.gguf"), "b.gguf", "q4_k_m"))
    assert types["output.weight"] in ("Q5_0", "Q5_1", "Q8_0")


def test_a_few_words_keep_the_usual_mix(lopsided, here):
    (here / "few.txt").write_text("a b c d e f g h", "utf-8")
    path = convert(lopsided, "a.gguf", "q4_k_m", calibration_on("few.txt", 256, progress=False))
    assert types_in(path) == types_in(convert(lopsided, "b.gguf", "q4_k_m"))


def test_the_flat_formats_keep_their_types(lopsided):
    usual = convert(lopsided, "b.gguf", "q4_0", measure(lopsided, TOKENS))
    assert types_in(calibrated(lopsided, "a.gguf", "q4_0")) == types_in(usual)


def test_a_quantized_source_is_neither_written_to_nor_padded(lopsided):
    source = convert(lopsided, "q4.gguf", "q4_k_s")
    before = source.read_bytes(), source.stat().st_mtime_ns
    with pytest.warns(ModelWarning, match="quantized already"):
        types = types_in(calibrated(source, "a.gguf", "q3_k_m"))
    assert (source.read_bytes(), source.stat().st_mtime_ns) == before
    assert types[f"blk.{LOUD_LAYER}.ffn_up.weight"] == "Q4_K"  # As it was, which loses nothing.
    for name, kind in types_in(source).items():
        assert kind == types[name] or BITS.index(types[name]) < BITS.index(kind)
    with pytest.raises(InvalidArgumentError, match="is Q4_K_S already"):
        calibrated(source, "b.gguf", "q4_k_s")


@pytest.mark.parametrize("name", some_quick(FAMILIES, ["granitehybrid", "nomic-bert"]))
def test_every_family_can_be_calibrated(name, here):
    source = here / "a.gguf"
    source.write_bytes(family_gguf(name).read_bytes())
    path, usual = calibrated(source, "b.gguf", "q4_k_m"), convert(source, "c.gguf", "q4_k_m")
    assert path.stat().st_size <= usual.stat().st_size
    assert all(np.isfinite(each.values()).all() for each in read_contents(path).tensors.values())
    with Llama(path, device="cpu") as llm:
        assert llm.n_embd() > 0
