"""`surefoot bench`."""

import json
import re

import gguf
import pytest
from cli_process import surefoot

from support.hf_families import FAMILIES
from surefoot.cli.commands.bench import _time_run
from surefoot.native.context import Context
from surefoot.store.opening import open_model_file
from surefoot.store.summary import weight_bytes_per_token


def test_json_reports_the_best_run(cli_model):
    result = surefoot("bench", cli_model, "--runs", 3, "--threads", 1, "--json")
    report = json.loads(result.output)
    assert (report["prompt_tokens"], report["generate_tokens"], report["threads"]) == (256, 48, 1)
    assert len(report["runs"]) == result.stderr.count("Run ") == 3
    for speed in ("prompt_tokens_per_second", "generation_tokens_per_second"):
        assert report[speed] == max(run[speed] for run in report["runs"])
    read = sum(t.n_bytes for t in gguf.GGUFReader(cli_model).tensors if "embd" not in t.name)
    assert report["weight_bytes_per_token"] == read
    rate = read * report["generation_tokens_per_second"] / 1e9
    assert report["weight_gb_per_second"] == pytest.approx(rate)


def test_only_routed_experts_count_as_read(tmp_path):
    family = FAMILIES["mixtral"]
    tensors = gguf.GGUFReader(path := family.gguf(tmp_path)).tensors
    experts = sum(t.n_bytes for t in tensors if "exps" in t.name)
    others = sum(t.n_bytes for t in tensors if "exps" not in t.name and "embd" not in t.name)
    with open_model_file(path) as file:
        assert weight_bytes_per_token(file) == others + experts // 2  # Two of four.


def test_text_names_the_kernels_and_a_run_may_fill_the_context(cli_model):
    flags = ["-p", 250, "-n", 6, "-r", 1, "-q", "--device", "cpu"]
    result = surefoot("bench", cli_model, *flags, SUREFOOT_CPU="generic")
    assert re.search(r"Placement +cpu \(generic\)", result.output)
    assert re.search(r"Prompt +[\d.]+ tokens/s over 250 tokens", result.output)
    assert re.search(r"Generation +[\d.]+ tokens/s over 6 tokens", result.output)
    assert re.search(r"Memory read +[\d.]+ GB/s, \d+% of the [\d.]+ GB/s", result.output)
    assert result.stderr == ""


def test_every_run_evaluates_all_the_tokens_that_it_counts(cli_llm, monkeypatch):
    rows, decode = [], Context.decode
    monkeypatch.setattr(Context, "decode", lambda self, new: rows.extend(new) or decode(self, new))
    for _ in range(2):
        _time_run(cli_llm, list(range(20)), 5)
    assert len(rows) == 2 * (20 + 5)
