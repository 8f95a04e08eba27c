"""What the benchmarks count and choose. Nothing here depends on a time."""

import os

import pytest

from support.tiny_gguf import Shape, TinyModel

SHAPE = Shape(width=64, hidden=128, layers=3, heads=4, kv_heads=2, head_size=16)


@pytest.mark.parametrize("format", ["Q8_0", "F16"])
def test_a_prompts_work_leaves_out_what_only_its_last_token_needs(
    benchmark_module, tmp_path, format
):
    path, tokens = TinyModel(format, SHAPE).write(tmp_path / "model.gguf"), 10
    keys_and_values, rest_of_layer = 2 * 64 * 32, 2 * 64 * 64 + 3 * 64 * 128
    matrices = 3 * keys_and_values + 2 * rest_of_layer + (rest_of_layer + 64 * 300) / tokens
    attention = 2 * 4 * (16 + 16) * (tokens + 1) / 2
    expected = (matrices, attention) if format == "Q8_0" else (0, matrices + attention)
    work = benchmark_module("work").work_per_token(path, tokens, 48)
    assert (work.int8_products, work.float_products) == pytest.approx(expected)


def test_the_release_runs_its_own_engine_and_a_kernel_set_that_it_has(
    benchmark_module, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "environ", {"SUREFOOT_LIB_PATH": "new", "SUREFOOT_CPU": "avx-vnni"})
    release_side = benchmark_module("sides").release_side
    with pytest.raises(SystemExit, match="holds no release"):
        release_side(tmp_path)
    (tmp_path / "surefoot").mkdir()
    expected = {"PYTHONPATH": str(tmp_path), "SUREFOOT_CPU": "avx2"}
    assert release_side(tmp_path).environment == expected


def test_features_have_titles_of_their_own_and_cover_every_interface(benchmark_module):
    features = benchmark_module("feature_table").FEATURES
    assert len({each.title for each in features}) == len(features)
    assert {each.interface for each in features} == set(benchmark_module("interfaces").INTERFACES)


def test_features_are_chosen_by_part_of_their_title(benchmark_module):
    choose = benchmark_module("features").chosen_features
    assert [each.title for each in choose(["server: gbnf"])] == ["server: GBNF grammar"]
    with pytest.raises(SystemExit, match="'nonsense'"):
        choose(["GBNF", "nonsense"])


def test_features_are_printed_worst_first(benchmark_module, capsys):
    results = {
        "alone": {"ours": 0.5},
        "ahead": {"ours": 2e-6, "peer": 3e-5},
        "behind": {"ours": 0.02, "peer": 0.01},
    }
    benchmark_module("features").print_results(results)
    assert capsys.readouterr().out.splitlines()[2:5] == [
        "| behind | 20.0 ms | 10.0 ms | 0.50x |",
        "| ahead | 2.00 µs | 30.0 µs | 15.00x |",
        "| alone | 500 ms |  |  |",
    ]


def test_a_reply_that_ends_early_is_not_timed(benchmark_module):
    requests = benchmark_module("openai_requests")
    request, stopped = requests.completion("Once", 8), {"choices": [{"finish_reason": "stop"}]}
    requests.check_length(request, stopped | {"usage": {"completion_tokens": 8}})
    with pytest.raises(SystemExit, match="ended before 8 tokens"):
        requests.check_length(request, stopped | {"usage": {"completion_tokens": 7}})
