"""We read files as llama.cpp does, and read the files that it writes."""

from dataclasses import replace

import numpy as np
import pytest
from family_checks import CONTEXT, TOLERANCE, assert_matches_transformers, distance, run

from support.decoding import assert_same_bits
from support.family_files import family_gguf, read_contents
from support.hf_families import FAMILIES, peer_ggufs
from support.peer import in_peer, quantize
from support.tolerances import PEER_TOLERANCE
from surefoot import Llama

pytestmark = pytest.mark.full

ROWS = [name for name, family in FAMILIES.items() if family.gives != "scores"]
AGREED = [name for name in ROWS if not FAMILIES[name].peer_differs]
# Otherwise llama-cpp-python's defaults override the file's values.
FILES_BETAS = {"yarn_beta_fast": -1.0, "yarn_beta_slow": -1.0}


def outputs(Llama, context, jobs):
    import llama_cpp
    import numpy as np

    def of(path, tokens, arguments):
        llm = Llama(path, n_ctx=context, n_threads=1, n_threads_batch=1, verbose=False, **arguments)
        if not arguments.get("embedding"):
            llm.eval(tokens)
            return llm.scores[: len(tokens)].copy()
        # Its `embed` reads rows of the model's width, even where they are projected.
        llm.n_embd = lambda: llama_cpp.llama_model_n_embd_out(llm.model)
        llm.tokenize = lambda *_, **__: tokens
        return np.array(llm.embed(""), np.float32)

    return {label: of(*job) for label, job in jobs.items()}


def job(family, path, **arguments):
    kinds = {"logits": {"logits_all": True}, "states": {"embedding": True, "pooling_type": 0}}
    return str(path), family.tokens(), kinds[family.gives] | arguments


@pytest.fixture(scope="module")
def theirs():
    jobs = {name: job(FAMILIES[name], family_gguf(name), **FILES_BETAS) for name in ROWS}
    return in_peer(outputs, CONTEXT, jobs)


@pytest.fixture(scope="module")
def converted():
    return dict(zip(ROWS, peer_ggufs([FAMILIES[name] for name in ROWS]), strict=True))


@pytest.mark.parametrize("name", AGREED)
def test_the_peer_agrees(theirs, name):
    assert distance(run(family_gguf(name), FAMILIES[name].tokens()), theirs[name]) < PEER_TOLERANCE


@pytest.mark.parametrize("name", [name for name in ROWS if name not in AGREED])
def test_where_the_peer_departs_from_transformers_we_do_not(theirs, name):
    family = FAMILIES[name]
    ours = run(family_gguf(name), family.tokens())
    assert 4 * distance(ours, family.expected()) < distance(theirs[name], family.expected())


@pytest.mark.parametrize("name", ROWS)
def test_a_file_from_its_converter(converted, name):
    assert_matches_transformers(name, converted[name])


def test_settings_that_only_its_keys_record():
    yarn, gpt_oss = FAMILIES["qwen3-yarn"], FAMILIES["gpt-oss"]
    families = [
        FAMILIES["smollm3"].varied(no_rope_layers=[0, 1, 1, 1, 0]),
        yarn.varied(rope_parameters=yarn.config["rope_parameters"] | {"truncate": False}),
        gpt_oss.varied(rope_parameters=gpt_oss.config["rope_parameters"] | {"truncate": True}),
    ]
    for family, path in zip(families, peer_ggufs(families), strict=True):
        assert distance(run(path, family.tokens()), family.expected()) < TOLERANCE, path


def test_those_files_have_the_tensors_that_we_skip_or_part(converted):
    for name in ("qwen35", "qwen35moe"):
        assert "blk.4.nextn.eh_proj.weight" in read_contents(converted[name]).tensors
    assert "blk.0.attn_qkv_gate.weight" in read_contents(converted["qwen35"]).tensors
    assert "blk.4.attn_k.weight" in read_contents(converted["gemma4"]).tensors


@pytest.mark.parametrize(
    ("options", "names", "fused"),
    [
        (["--fuse-qkv"], ["qwen35", "gemma4", "gemma4-moe", "gpt-oss", "qwen2"], "attn_qkv"),
        (["--fuse-gate-up-exps"], ["qwen35moe"], "ffn_gate_up_exps"),
    ],
    ids=["attention", "experts"],
)
def test_fused_tensors_from_its_converter(converted, options, names, fused):
    paths = peer_ggufs([FAMILIES[name] for name in names], *options)
    for name, path in zip(names, paths, strict=True):
        assert any(f".{fused}.weight" in each for each in read_contents(path).tensors), name
        tokens = FAMILIES[name].tokens()
        assert_same_bits(run(path, tokens), run(converted[name], tokens))


# Wide enough for K formats, and with heads of the published sizes.
_WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 256}
_WIDE_EXPERTS = _WIDE | {"moe_intermediate_size": 256}
# Its converter leaves out a key of these, which it then infers only from published sizes.
_UNKNOWN_SIZES = ("deepseek-v2-lite", "glm4-moe-lite")
QUANTIZED = {name: FAMILIES[name] for name in AGREED if name not in _UNKNOWN_SIZES} | {
    "wide deepseek-v3": FAMILIES["deepseek-v3"].varied(
        hidden_size=256,
        moe_intermediate_size=256,
        q_lora_rank=256,
        kv_lora_rank=512,
        qk_nope_head_dim=192,
        qk_rope_head_dim=64,
        v_head_dim=256,
    ),
    "wide granitehybrid": FAMILIES["granitehybrid"].varied(
        hidden_size=256, intermediate_size=256, mamba_d_head=64, mamba_d_state=128
    ),
    "wide qwen35moe": FAMILIES["qwen35moe"].varied(
        **_WIDE_EXPERTS,
        shared_expert_intermediate_size=256,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        rope_parameters=FAMILIES["qwen35"].config["rope_parameters"]
        | {"mrope_section": [11, 11, 10]},
    ),
    "wide gemma4": FAMILIES["gemma4"].varied(
        **_WIDE, global_head_dim=512, hidden_size_per_layer_input=256
    ),
    "wide gemma4-moe": replace(
        FAMILIES["gemma4-moe"].varied(**_WIDE_EXPERTS, global_head_dim=512),
        # Its router divides by the root of the width, which would leave every choice close.
        gains=FAMILIES["gemma4-moe"].gains | {"router.proj.weight": 16},
    ),
}


@pytest.mark.parametrize("name", [name for name in QUANTIZED if name not in FAMILIES])
def test_heads_of_the_published_sizes(tmp_path, name):
    family = QUANTIZED[name]
    assert distance(run(family.gguf(tmp_path), family.tokens()), family.expected()) < TOLERANCE


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    sources = zip(QUANTIZED, peer_ggufs(list(QUANTIZED.values())), strict=True)
    paths = {name: quantize(path, folder / f"{name}.gguf", "Q4_K_M") for name, path in sources}
    jobs = {name: job(QUANTIZED[name], path, **FILES_BETAS) for name, path in paths.items()}
    return paths, in_peer(outputs, CONTEXT, jobs)


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_file(quantized, write, name):
    """Against its weights as the `gguf` package decodes them, we err no more than the peer."""
    paths, theirs = quantized
    contents, tokens = read_contents(paths[name]), QUANTIZED[name].tokens()
    formats = {tensor.format for tensor in contents.tensors.values()}
    assert ("Q4_K" if name.startswith("wide") else "Q5_0") in formats
    exact = run(write(contents.decoded()), tokens)

    def usual_error(values):  # The median, since rounding can change a token's experts.
        return np.median(np.linalg.norm(values - exact, axis=1) / np.linalg.norm(exact, axis=1))

    # The peer reads the same weights: it is nearer to them than to those before quantizing.
    assert usual_error(theirs[name]) < usual_error(QUANTIZED[name].expected())
    assert usual_error(run(paths[name], tokens)) < 1.15 * usual_error(theirs[name])


# A row, and arguments in llama-cpp-python's spelling.
OVERRIDES = {
    "yarn": ("qwen3", {"rope_scaling_type": 2, "rope_freq_scale": 0.25, "yarn_orig_ctx": 64}),
    "ramp": ("qwen3-yarn", {"yarn_beta_fast": 8.0, "yarn_beta_slow": 4.0}),
    "half of yarn": ("qwen3-yarn", {"yarn_ext_factor": 0.5}),
    "linear": ("qwen3-yarn", {"rope_scaling_type": 1, "yarn_attn_factor": 1.2}),
    "none": ("qwen3-yarn", {"rope_scaling_type": 0, "rope_freq_scale": 0.5}),
    "on llama 3's": ("llama", {"rope_scaling_type": 2, "rope_freq_scale": 0.5}),
    "on longrope": ("phi3-longrope", {"yarn_attn_factor": 0.8, "yarn_orig_ctx": 512}),
    "gemma 2": ("gemma2", {"rope_freq_base": 300.0, "rope_freq_scale": 0.5}),
    "gemma 4": ("gemma4", {"rope_freq_base": 300.0, "rope_freq_scale": 0.5}),
    "qwen 3.5": ("qwen35", {"rope_scaling_type": 2, "rope_freq_scale": 0.25}),
}


@pytest.mark.filterwarnings("ignore:rope_freq_.* overrides the model")
def test_rope_arguments_mean_the_same():
    jobs = {
        label: job(FAMILIES[name], family_gguf(name), **arguments)
        for label, (name, arguments) in OVERRIDES.items()
    }
    theirs = in_peer(outputs, CONTEXT, jobs)
    for label, (path, tokens, arguments) in jobs.items():
        with Llama(path, n_ctx=CONTEXT, device="cpu", **arguments) as llm:
            llm.eval(tokens)
            assert distance(llm.scores[: len(tokens)], theirs[label]) < PEER_TOLERANCE, label
        assert distance(theirs[label], run(path, tokens)) > 2 * PEER_TOLERANCE, label
