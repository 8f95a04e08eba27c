"""llama.cpp's split files load, and its adapters, overrides, YaRN and rerankers mean the same."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import safetensors.numpy

from support.decoding import assert_same_bits
from support.hf_families import FAMILIES
from support.peer import in_peer
from support.scoring import TOKENS, scores_of
from support.shared_data import llama_cpp_source
from support.tiny_adapter import TinyAdapter
from support.tiny_gguf import TinyModel
from support.tiny_rerankers import tiny_judge
from surefoot import Llama
from surefoot.store import convert_model
from surefoot.store.adapters import convert_adapter

pytestmark = pytest.mark.full

MODEL = TinyModel("F32")
YARN = {"rope_scaling_type": 2, "rope_freq_scale": 0.25, "yarn_orig_ctx": 128}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return MODEL.write(tmp_path_factory.mktemp("peer") / "model.gguf")


def gguf_split(*arguments):
    quantizer = os.environ.get("SUREFOOT_LLAMA_QUANTIZE", "absent")
    if not (program := Path(quantizer).with_name("llama-gguf-split")).is_file():
        pytest.skip("There is no llama-gguf-split beside SUREFOOT_LLAMA_QUANTIZE")
    subprocess.run([program, *arguments], check=True, capture_output=True)


@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]])
def test_files_that_llama_cpp_split_and_joined(path, tmp_path, flags):
    gguf_split("--split-max-tensors", "8", *flags, path, tmp_path / "model")
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3 + len(flags)
    gguf_split("--merge", parts[0], joined := tmp_path / "joined.gguf")
    for each in (*parts, joined):
        assert_same_bits(scores_of(each), scores_of(path))


def scores_with_each(Llama, path, tokens, choices):
    results = []
    for options in choices:
        llm = Llama(
            str(path), logits_all=True, verbose=False, n_threads=1, n_threads_batch=1, **options
        )
        llm.eval(tokens)
        results.append(llm.scores[: len(tokens)].copy())
    return results


def test_options_mean_the_same(path, tmp_path):
    adapter = str(TinyAdapter(MODEL).write(tmp_path / "adapter.gguf"))
    choices = [
        {"lora_path": adapter},
        {"lora_path": adapter, "lora_scale": -0.5},
        {"kv_overrides": {"llama.rope.freq_base": 500.0}},
        {"rope_scaling_type": 1, "rope_freq_scale": 0.25},
        YARN,
        YARN | {"yarn_ext_factor": 0.5},
        YARN | {"yarn_ext_factor": 0.0, "yarn_attn_factor": 1.25},
        YARN | {"yarn_beta_fast": 4.0, "yarn_beta_slow": 0.25},
    ]
    usual = scores_of(path)
    for options, theirs in zip(
        choices, in_peer(scores_with_each, path, TOKENS, choices), strict=True
    ):
        assert np.abs(scores_of(path, **options) - theirs).max() < 0.03, options
        assert np.abs(usual - theirs).max() > 0.5, options


_CONVERT_ADAPTERS = """
import runpy, sys
source, *folders = sys.argv[1:]
sys.path.insert(0, source)
for folder in folders:
    sys.argv[1:] = [f"{folder}/peft", "--base", f"{folder}/merged", "--outtype", "f32"]
    sys.argv += ["--outfile", f"{folder}/adapter.gguf"]
    runpy.run_path(f"{source}/convert_lora_to_gguf.py", run_name="__main__")
"""


def write_peft_adapter(family, folder, rank=4, alpha=8):
    """As PEFT saves one, beside a checkpoint into which it is merged."""
    file = shutil.copytree(family.folder(), folder / "merged") / "model.safetensors"
    weights, adapter = safetensors.numpy.load(file.read_bytes()), {}
    rng = np.random.default_rng(0)
    for name, weight in weights.items():
        module = f"base_model.model.{name.removesuffix('.weight')}"
        is_embedding = "embed_tokens" in name and "lm_head.weight" in weights
        if is_embedding or name.endswith(("_proj.weight", "lm_head.weight")):
            rows, columns = weight.T.shape if is_embedding else weight.shape
            down = rng.standard_normal((rank, columns), np.float32)
            up = 0.1 * weight.std() * rng.standard_normal((rows, rank), np.float32)
            key = f"{module}.lora_embedding_%s" if is_embedding else f"{module}.lora_%s.weight"
            adapter |= {key % "A": down, key % "B": up}
            weights[name] = weight + alpha / rank * (down.T @ up.T if is_embedding else up @ down)
    safetensors.numpy.save_file(weights, file)
    (folder / "peft").mkdir()
    config = {"peft_type": "LORA", "lora_alpha": alpha}
    safetensors.numpy.save_file(adapter, folder / "peft" / "adapter_model.safetensors")
    (folder / "peft" / "adapter_config.json").write_text(json.dumps(config))


def test_adapters_that_llama_cpp_converted(tmp_path):
    source = llama_cpp_source()
    folders = [tmp_path / name for name in ("llama", "qwen3-yarn", "gemma3", "phi3", "granite")]
    for folder in folders:
        write_peft_adapter(FAMILIES[folder.name], folder)
    subprocess.run([sys.executable, "-I", "-c", _CONVERT_ADAPTERS, source, *folders], check=True)
    for folder in folders:
        base = FAMILIES[folder.name].gguf(folder)
        merged = convert_model(folder / "merged", folder / "merged.gguf", weight_format="f32")
        error = scores_of(base, lora_path=folder / "adapter.gguf") - scores_of(merged)
        assert np.abs(error).max() < 0.01 * np.abs(scores_of(base) - scores_of(merged)).max(), (
            folder
        )
        ours = convert_adapter(str(folder / "peft"), base, folder / "ours.gguf")
        mine, theirs = (gguf.GGUFReader(each) for each in (ours, folder / "adapter.gguf"))
        assert {each.name: each.data.tolist() for each in mine.tensors} == {
            each.name: each.data.tolist() for each in theirs.tensors
        }
        for key in ("general.architecture", "general.type", "adapter.type", "adapter.lora.alpha"):
            assert mine.fields[key].contents() == theirs.fields[key].contents()
            assert mine.fields[key].types == theirs.fields[key].types


def test_a_stack_is_what_peft_computes(tmp_path):
    import peft
    import torch
    import transformers

    family, scales = FAMILIES["llama"], {"first": 0.5, "second": -1.5}
    model = transformers.AutoModelForCausalLM.from_pretrained(family.folder())
    torch.manual_seed(0)
    for rank, name in enumerate(scales, 3):
        config = peft.LoraConfig(r=rank, lora_alpha=8, target_modules="all-linear")
        if isinstance(model, peft.PeftModel):
            model.add_adapter(name, config)
        else:
            model = peft.get_peft_model(model, config, adapter_name=name)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    model.save_pretrained(tmp_path / "saved")
    for name in scales:
        shutil.copytree(tmp_path / "saved" / name, tmp_path / name / "peft")
        shutil.copytree(family.folder(), tmp_path / name / "merged")
    command = [sys.executable, "-I", "-c", _CONVERT_ADAPTERS, llama_cpp_source()]
    subprocess.run([*command, *(tmp_path / name for name in scales)], check=True)

    files = {name: tmp_path / name / "adapter.gguf" for name in scales}
    llm = Llama(base := family.gguf(tmp_path), device="cpu", logits_all=True, lora_adapters=files)
    for choice in ({"first": 1}, {"second": 1}, scales):
        model.base_model.set_adapter(list(choice))
        for layer in model.modules():
            for name, scale in choice.items() if hasattr(layer, "set_scale") else ():
                layer.set_scale(name, scale)
        expected = model.eval()(torch.tensor([TOKENS])).logits[0].detach().numpy()
        llm.set_lora(choice)
        llm.reset()
        llm.eval(TOKENS)
        assert np.abs(llm.scores - expected).max() < 0.01 * np.abs(scores_of(base) - expected).max()


def rank_scores(Llama, path, texts):
    llm = Llama(str(path), embedding=True, pooling_type=4, verbose=False, n_threads_batch=1)
    return [llm.embed(text)[0] for text in texts]


@pytest.mark.parametrize(("kind", "tolerance"), [("bert", 0.02), ("qwen3", 0.001)])
def test_pooling_by_rank(tmp_path, kind, tolerance):
    path = tmp_path / "model.gguf"
    if kind == "bert":
        convert_model("cross-encoder/ms-marco-MiniLM-L6-v2", path, weight_format="f16")
    else:
        tiny_judge().write(path)
    texts = ["What is a goat? A goat is an animal.", "What is a goat? Simmer the soup."]
    ours, theirs = rank_scores(Llama, path, texts), in_peer(rank_scores, path, texts)
    assert ours == pytest.approx(theirs, abs=tolerance)
