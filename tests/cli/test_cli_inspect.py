"""`surefoot inspect`."""

import json
import re

import gguf
import numpy as np
import pytest
from cli_process import surefoot

HOSTILE = "\x1b]0;title\x07\x9b2J\n\u202e"


def write_file(path, architecture, fill):
    writer = gguf.GGUFWriter(path, architecture)
    fill(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def foreign_model(tmp_path):
    def fill(writer):
        writer.add_name(HOSTILE)
        writer.add_string(f"key{HOSTILE}", "long " * 100)
        writer.add_block_count(7)
        writer.add_head_count([4, 8])
        writer.add_float32("zebra.scale", float("inf"))
        writer.add_tensor(f"tensor{HOSTILE}", np.zeros((3, 32), np.float16))
        writer.add_tensor(
            "rare", np.zeros((2, 66), np.uint8), raw_dtype=gguf.GGMLQuantizationType.IQ2_XXS
        )

    return write_file(tmp_path / "foreign.gguf", "zebra", fill)


def rows(text):
    return dict(re.split(r" {2,}", line, maxsplit=1) for line in text.splitlines() if line)


def test_summary(cli_model):
    tensors = gguf.GGUFReader(cli_model).tensors
    summary = rows(surefoot("inspect", cli_model).output)
    assert summary["Architecture"] == "llama"
    assert summary["Parameters"] == f"{sum(tensor.n_elements for tensor in tensors):,}"
    assert summary["Size"].endswith("MiB, 32.00 bits per weight")
    assert summary["Formats"] == f"F32 100.0% ({len(tensors)} tensors)"
    assert summary["Layers"] == "2"
    assert summary["Context"] == "65536 tokens"
    assert summary["Vocabulary"] == "512 tokens"
    assert summary["Chat template"] == "yes"


def test_strings_from_the_file_cannot_control_the_terminal(foreign_model):
    text = surefoot("inspect", foreign_model, "--tensors", "--metadata").output
    assert text.replace("\n", "").isprintable()
    shown, spelled = rows(text), r"\x1b]0;title\x07\x9b2J\n\u202e"
    assert shown["Name"] == spelled
    assert shown[f"key{spelled}"].endswith("... (500 characters)")
    assert shown[f"tensor{spelled}"].split() == ["F16", "32", "x", "3", "192"]


def test_json_for_an_unsupported_architecture_and_format(foreign_model):
    text = surefoot("inspect", foreign_model, "--json", "--tensors", "--metadata").output
    assert text.isascii()
    report = json.loads(text, parse_constant=pytest.fail)
    assert (report["architecture"], report["name"], report["layers"]) == ("zebra", HOSTILE, 7)
    assert (report["heads"], report["has_chat_template"]) == (8, False)  # The largest layer's.
    assert report["parameters"] == 96 + 512
    assert report["formats"]["IQ2_XXS"] == {"tensors": 1, "bytes": 132, "share": 132 / 324}
    assert report["metadata"][f"key{HOSTILE}"] == "long " * 100
    assert report["metadata"]["zebra.scale"] == "inf"
    assert report["metadata"]["zebra.attention.head_count"]["length"] == 2
    rare = {"name": "rare", "format": "IQ2_XXS", "shape": [256, 2], "bytes": 132}
    assert report["tensors"][1] == rare


def test_a_file_without_tensors(tmp_path):
    path = write_file(tmp_path / "empty.gguf", "zebra", lambda _: None)
    summary = rows(surefoot("inspect", path, "--tensors").output)
    assert (summary["Parameters"], summary["Chat template"]) == ("0", "no")
