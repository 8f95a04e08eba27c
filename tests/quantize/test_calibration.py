"""Measuring a model's inputs, reading imatrix files, and what both gain."""

import errno
import os
import struct
import subprocess
import sys

import numpy as np
import pytest
from quantize_checks import bytes_in

from support.commands import run_command
from support.family_files import family_gguf, read_contents
from support.hf_families import FAMILIES
from support.hub_server import stand_in_hub
from support.interrupts import interrupt_at
from support.sizes import some_quick
from support.texts import PROSE
from support.tiny_gguf import Shape, Tensor, TinyModel, write_gguf
from surefoot.convert.mixes import is_quantizable
from surefoot.errors import ModelWarning
from surefoot.model.quality.calibration import calibration_on, measure
from surefoot.store import convert_model

TOKENS = [list(range(5, 205)), list(range(40, 3, -1))]
UP = "blk.1.ffn_up.weight"


def calibrated(source, output, *flags):
    command = "convert", source, "-q", "--format", "q4_k_m", "-o", output
    return run_command(*command, "--calibration-tokens", 64, "--calibrate", *flags)


def write_imatrix(path, squares, names=(UP,)):
    sums = {"in_sum2": Tensor.of(4 * squares[None]), "counts": Tensor.of([[4]])}
    tensors = {f"{name}.{kind}": each for name in names for kind, each in sums.items()}
    return write_gguf(path, {"general.type": "imatrix"}, tensors)


def test_the_sums_are_those_of_the_normed_inputs(tmp_path):
    model = TinyModel("F32", Shape(width=1056, layers=1))
    sums = measure(model.write(tmp_path / "a.gguf"), TOKENS).sums
    rows = model.tensors["token_embd.weight"].values()[np.concatenate(TOKENS)].astype(float)
    epsilon = model.metadata["llama.attention.layer_norm_rms_epsilon"]
    rows /= np.sqrt((rows**2).mean(1, keepdims=True) + epsilon)
    rows *= model.tensors["blk.0.attn_norm.weight"].values()
    for name in "qkv":
        squares, counts, products = sums[f"blk.0.attn_{name}.weight"]
        assert counts.tolist() == [len(rows)]
        np.testing.assert_allclose(squares[0], (rows**2).sum(0), rtol=1e-4)
        for span in slice(0, 1024), slice(1024, 1056):
            wanted = np.tril(rows[:, span].T @ rows[:, span])
            np.testing.assert_allclose(np.tril(products[span, : len(wanted)]), wanted, atol=2e-3)
    assert sums.keys() == {n for n in model.tensors if "norm" not in n and "token" not in n}


def test_each_expert_is_measured_on_its_own_tokens():
    path = family_gguf("qwen3moe")
    sums, used = measure(path, TOKENS).sums, read_contents(path).settings["expert_used_count"]
    counts = [sums[f"blk.0.ffn_{part}_exps.weight"].counts for part in ("gate", "up", "down")]
    assert counts[0].sum() == used * sum(map(len, TOKENS))
    assert len(set(counts[0])) > 2
    np.testing.assert_equal(counts[1:], counts[:2])
    routed, everything = (sums[f"blk.0.ffn_{n}.weight"].squares for n in ("up_exps", "gate_inp"))
    np.testing.assert_allclose(routed.sum(0), used * everything[0], rtol=1e-4)


@pytest.mark.parametrize("name", some_quick(FAMILIES, ["qwen35moe", "nomic-bert"]))
def test_every_familys_matrices_are_measured(name, here):
    path, tokens = family_gguf(name), FAMILIES[name].tokens()[:48]
    calibration, contents = measure(path, [tokens]), read_contents(path).without_predictor()
    # Files hold keys and values even for layers that use another's.
    unused = ("attn_k.weight", "attn_v.weight") * bool(
        contents.settings.get("attention.shared_kv_layers")
    )
    for tensor, stored in contents.tensors.items():
        if (
            tensor.startswith("blk.")
            and not tensor.endswith(unused)
            and is_quantizable(tensor, stored.data.shape)
        ):
            assert calibration.sums[tensor].counts.sum() >= len(tokens)
    convert_model(path, "a.gguf", weight_format="q4_k_m", progress=False, calibration=calibration)
    assert all(
        np.isfinite(each.values()).all() for each in read_contents(here / "a.gguf").tensors.values()
    )


def test_safetensors_and_their_gguf_calibrate_alike_and_leave_no_copy(wide_folder, wide_gguf, here):
    assert calibrated(wide_folder, "a.gguf").output == calibrated(wide_gguf, "a.gguf").output
    assert calibrated(wide_folder, "b.gguf").output
    plain = convert_model(wide_gguf, "c.gguf", weight_format="q4_k_m", progress=False)
    assert bytes_in("a.gguf") == bytes_in("b.gguf")
    assert bytes_in("a.gguf")[UP] != bytes_in(plain)[UP]
    assert sorted(path.name for path in here.iterdir()) == ["a.gguf", "b.gguf", "c.gguf"]


def test_a_repositorys_cached_conversion_is_neither_used_nor_changed(wide_folder, tmp_path, here):
    (here / "text.txt").write_text(PROSE, "utf-8")
    with stand_in_hub(tmp_path) as hub:
        hub.publish("owner/wide", wide_folder)
        cached = convert_model("owner/wide", weight_format="q4_k_m", progress=False)
        before = bytes_in(cached)
        flags = "--calibration-tokens", 64, "--calibrate", "text.txt"
        outcome = run_command("convert", "owner/wide", "--format", "Q4_K", *flags)
        assert outcome.output == f"{here / 'wide-Q4_K_M.gguf'}\n"
        assert run_command("convert", "owner/wide:Q4_K_M", "-o", "tagged.gguf", *flags).output
    assert bytes_in("tagged.gguf") == bytes_in("wide-Q4_K_M.gguf")
    assert calibrated(wide_folder, "a.gguf", "text.txt").output
    assert bytes_in("wide-Q4_K_M.gguf") == bytes_in("a.gguf") != before == bytes_in(cached)


def test_both_kinds_of_imatrix(wide_gguf, here):
    squares = np.where(np.arange(256) % 32 == 3, 1024, 1).astype("f4")
    entry = struct.pack("<2I", 1, len(UP)) + UP.encode() + struct.pack("<2I", 2, 256)
    (here / "old.dat").write_bytes(entry + (2 * squares).tobytes())
    assert calibrated(wide_gguf, "a.gguf", write_imatrix(here / "new.gguf", squares)).output
    assert calibrated(wide_gguf, "b.gguf", "old.dat").output
    assert bytes_in("a.gguf") == bytes_in("b.gguf")
    errors = read_contents(here / "a.gguf").values(UP) - read_contents(wide_gguf).values(UP)
    assert errors[:, 3::32].std() < 0.3 * errors.std()


def test_an_imatrix_is_not_replaced(wide_gguf, here):
    before = write_imatrix(here / "sums.gguf", np.ones(256)).read_bytes()
    assert "a source file" in calibrated(wide_gguf, "./sums.gguf", "sums.gguf").error
    assert (here / "sums.gguf").read_bytes() == before


def test_an_imatrix_with_another_models_tensors_gives_a_warning(wide_gguf, here):
    path = write_imatrix(here / "sums.gguf", np.ones(256), [UP, "blk.99.ffn_up.weight"])
    with pytest.warns(ModelWarning, match=r"another model.*blk\.99"):
        convert_model(
            wide_gguf, weight_format="q4_0", progress=False, calibration=calibration_on(path, 64)
        )


def test_what_cannot_calibrate(wide_gguf, here):
    (here / "cut.gguf").write_bytes(write_imatrix(here / "i.gguf", np.ones(256)).read_bytes()[:60])
    (here / "cut.dat").write_bytes(struct.pack("<2I", 7, 2**31))
    (here / "empty.txt").touch()
    (here / "latin.txt").write_bytes("Käse ".encode("latin-1") * 9)
    files = set(here.iterdir())
    for flags, phrase in [
        (["absent.txt"], "no file"),
        (["empty.txt"], "too short"),
        (["latin.txt"], "Cannot read the text"),
        (["cut.dat"], "no whole imatrix"),
        (["cut.gguf"], "imatrix cut.gguf"),
        ([wide_gguf], "no imatrix"),
        ([write_imatrix(here.parent / "a.gguf", np.ones(128))], "another model"),
        ([write_imatrix(here.parent / "b.gguf", np.full(256, np.nan))], "holds NaN"),
        (["--format", "q8_0"], "too exact"),
    ]:
        assert phrase in calibrated(wide_gguf, "out.gguf", *flags).error
    assert "cannot write a text" in calibrated(family_gguf("nomic-bert"), "out.gguf").error
    assert (
        "needs --calibrate" in run_command("convert", wide_gguf, "--calibration-tokens", 99).error
    )
    assert set(here.iterdir()) == files


def test_the_copy_of_a_killed_process_goes_with_the_next_file_written(wide_gguf, here):
    script = (
        "import os, sys; from surefoot.store import convert_model; convert_model(sys.argv[1], "
        "'a.gguf', weight_format='q4_k_m', progress=False, calibration=lambda *_: os._exit(9))"
    )
    assert subprocess.run([sys.executable, "-c", script, wide_gguf], check=False).returncode == 9
    assert sum(path.stat().st_size for path in here.iterdir()) > wide_gguf.stat().st_size / 5
    for path in here.iterdir():
        os.utime(path, (0, 0))  # Windows goes by its age.
    convert_model(wide_gguf, "b.gguf", progress=False)
    assert [path.name for path in here.iterdir()] == ["b.gguf"]


def test_ctrl_c_while_measuring_leaves_nothing(wide_gguf, here):
    calibration = calibration_on(None, 32, progress=False)
    with interrupt_at(25, ("surefoot.model.quality.calibration",)) as raised:
        convert_model(wide_gguf, weight_format="q2_k", progress=False, calibration=calibration)
    assert raised
    assert not list(here.iterdir())


def test_a_full_disk_is_named_once(wide_gguf, here, monkeypatch):
    def fsync(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    assert calibrated(wide_gguf, "a.gguf").error.count("Cannot write") == 1
    assert not list(here.iterdir())
