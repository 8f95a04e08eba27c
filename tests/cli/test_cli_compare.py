"""`surefoot compare`, and the text that a model writes to be measured on."""

import json
import weakref
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
import torch
import transformers
from cli_process import surefoot

from support.commands import run_command
from support.hf_models import TOKEN_COUNT, make_llama_folder
from support.texts import PROSE
from surefoot.model.model import Model
from surefoot.model.options.load import LoadOptions
from surefoot.model.quality.comparison import compare
from surefoot.model.quality.divergence import MEASURES, Divergence
from surefoot.model.quality.passages import written_passages
from surefoot.model.quality.prompts import prompts

EPSILON = "llama.attention.layer_norm_rms_epsilon"


def report_of(*words):
    return json.loads(run_command("compare", *words, "--json", "-q", "--device", "cpu").output)


def loaded(path):
    return Model(path, LoadOptions(device="cpu", n_threads=1))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SUREFOOT_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    (path := tmp_path_factory.mktemp("text") / "prose.txt").write_text(PROSE, "utf-8")
    return path


@pytest.fixture(scope="module")
def changed_folder(cli_folder, tmp_path_factory):
    """With noise in its weights, and with padding after its vocabulary."""
    model = transformers.AutoModelForCausalLM.from_pretrained(cli_folder, dtype=torch.float32)
    torch.manual_seed(1)
    for weight in model.parameters():
        weight.data += 0.1 * weight.data.std() * torch.randn_like(weight)
    model.resize_token_embeddings(TOKEN_COUNT + 32, mean_resizing=False)
    model.save_pretrained(folder := tmp_path_factory.mktemp("changed"))
    transformers.AutoTokenizer.from_pretrained(cli_folder).save_pretrained(folder)
    return folder


def test_against_transformers(cli_folder, changed_folder, text, cli_llm):
    words = ["--format", "f32", "--text", text, "--passage-tokens", 160]
    report = report_of(cli_folder, changed_folder, *words)
    tokens = cli_llm.tokenize(PROSE.encode())
    passages = torch.tensor(tokens[: len(tokens) // 160 * 160]).reshape(-1, 160)
    if tokens[0] == cli_llm.token_bos():
        passages[:, 0] = tokens[0]
    first, second = (
        transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(passages)
        .logits.detach()[:, 80:-1, :TOKEN_COUNT]
        .flatten(0, 1)
        .double()
        .log_softmax(-1)
        for folder in (cli_folder, changed_folder)
    )
    kl = torch.nn.functional.kl_div(second, first, reduction="none", log_target=True).sum(-1)
    following = passages[:, 81:].flatten()
    expected = {
        "tokens": len(kl),
        "passages": len(passages),
        "kl_mean": kl.mean(),
        "kl_median": kl.quantile(0.5),
        "kl_99th_percentile": kl.quantile(0.99),
        "top_token_agreement": (first.argmax(-1) == second.argmax(-1)).double().mean(),
        "reference_perplexity": torch.nn.functional.nll_loss(first, following).exp(),
        "perplexity": torch.nn.functional.nll_loss(second, following).exp(),
    }
    assert len(passages) > 2
    assert report["reference"]["path"].endswith("f16.gguf")
    for key, value in expected.items():
        assert report[key] == pytest.approx(float(value), rel=0.01), key
    assert report["kl_standard_error"] >= 0.99 * kl.std() / len(kl) ** 0.5


def test_a_model_does_not_differ_from_itself(cli_model):
    result = surefoot("compare", cli_model, cli_model, "--tokens", 100, "--device", "cpu")
    assert "100 tokens in 8 passages" in result.output
    assert "0.000000 (standard error 0.000000)" in result.stdout
    assert "100.00%" in result.stdout
    assert {"Writing text: 100%", "Comparing: 100%"} <= set(result.stderr.splitlines())


def test_changes_apply_to_the_other_alone(cli_model, text):
    words = [cli_model, cli_model, "--text", text, "--tokens", 300, "--passage-tokens", 64]
    same, changed = report_of(*words), report_of(*words, "--override-kv", f"{EPSILON}=float:0.5")
    assert (same["tokens"], same["kl_mean"]) == (300, 0)
    assert changed["kl_mean"] > 0
    assert changed["reference_perplexity"] == same["perplexity"] != changed["perplexity"]


def test_models_take_turns_when_the_logits_do_not_fit(cli_model):
    with closing(loaded(cli_model)) as model:
        passages = written_passages(model, 80)
    loads = []

    def load(**options):
        assert not any(each() and each().context._handle.close.alive for each in loads)
        loads.append(weakref.ref(model := Model(cli_model, LoadOptions(device="cpu", **options))))
        return model

    pair = load, lambda: load(kv_overrides={EPSILON: 0.5})
    whole = compare(*pair, passages, TOKEN_COUNT)
    assert len(loads) == 2
    assert compare(*pair, passages, TOKEN_COUNT, held_bytes=20 * 4 * TOKEN_COUNT) == whole
    assert len(loads) == 2 + 5


def test_written_text_follows_its_seed(cli_model, cli_base_model):
    with closing(loaded(cli_model)) as model:
        first, again, other = (written_passages(model, 50, seed) for seed in (0, 0, 1))
        assert first == again != other
        assert sum(len(each.scored) for each in first) == 50
        assert b"<|im_start|>user" in model.tokenizer.detokenize(first[0].tokens, special=True)
    with closing(loaded(cli_base_model)) as model:
        [passage] = written_passages(model, 1)
        assert b"An introduction to" in model.tokenizer.detokenize(passage.tokens)


def test_calibration_shares_no_prompt():
    ours, held_out = (set(islice(prompts(0, for_calibration=flag), 999)) for flag in (True, False))
    assert len(ours) > 200
    assert ours.isdisjoint(held_out)


def test_one_token_has_no_standard_error(cli_model):
    result = surefoot("compare", cli_model, cli_model, "--tokens", 1, "--device", "cpu")
    assert "KL divergence" in result.output
    assert "standard error" not in result.stdout


def test_the_standard_error_allows_for_alike_tokens():
    passages = [np.array([(kl, True, 0, 0)] * 50, MEASURES) for kl in (1, 2, 6)]
    expected = np.std([1, 2, 6], ddof=1) / 3**0.5
    assert Divergence.of(passages).kl_standard_error == pytest.approx(expected)


def test_other_vocabularies_are_refused(cli_model, tmp_path):
    other = make_llama_folder(tmp_path / "other", tokenizer="spm")
    assert "different vocabularies (token " in run_command("compare", cli_model, other, "-q").error


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"", "too short"), (b"a\xff", "not UTF-8")]
)
def test_a_bad_text(cli_model, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    assert cause in run_command("compare", cli_model, cli_model, "--text", tmp_path / "text").error
