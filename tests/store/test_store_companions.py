"""The model is picked, whatever is published beside it, in a folder and on the hub alike."""

import json
import tempfile
from functools import cache
from pathlib import Path

import gguf
import huggingface_hub
import numpy as np
import pytest
from store_checks import raises_one_line

from support.hub_server import Fault, stand_in_hub
from surefoot.errors import InvalidArgumentError, ModelNotFoundError
from surefoot.store import resolve_model
from surefoot.store.file_kinds import kind_of_stream


@cache
def file(kilobytes, architecture="llama", kind="model", blocks=(0, 1), heads=0):
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "file"), architecture)
        writer.add_type(kind)
        if heads:
            writer.add_uint32(f"{architecture}.nextn_predict_layers", heads)
        writer.add_token_list(["a", "b"])
        writer.add_token_scores([0.0, 1.0])
        for block in blocks:
            writer.add_tensor(f"blk.{block}.attn_q.weight", np.zeros((4, 4), np.float32))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path.read_bytes().ljust(kilobytes * 1000, b"\0")


Q4, Q8 = file(45), file(85)
WITH_HEAD = file(47, "qwen35", blocks=(0, 1, 2), heads=1)
HEAD = file(50, "qwen35", blocks=(2,), heads=1)  # Of a small model, it is a large share.
PROJECTOR = file(60, "clip", "mmproj")
COMPANIONS = {
    "eagle3-X-Q8_0.gguf": file(5, "eagle3"),
    "X-Q8_0-eagle3.gguf": file(5, "eagle3"),
    "mtp-X-Q8_0.gguf": HEAD,
    "X-MTP-Q8_0.gguf": HEAD,
    "MTP/X-Q8_0.gguf": HEAD,
    "X-head-Q8_0.gguf": file(9, "qwen35", blocks=(2,), heads=1),
    "X-assistant-Q8_0.gguf": file(5, "gemma4-assistant"),
    "X-DFlash-Q8_0.gguf": file(9, "dflash"),
    "dspark/dspark-X-Q8_0.gguf": file(9, "dflash"),
    "draft-X-Q8_0.gguf": file(5),
    "drafts/Y-0.5B-Q8_0.gguf": file(5),
    "X-DRAFT-0.5B.Q8_0.gguf": file(5),
    "mmproj-X-Q8_0.gguf": PROJECTOR,
    "X.mmproj-Q8_0.gguf": PROJECTOR,
    "X-vision-Q8_0.gguf": file(60, "clip"),
    "X-LoRA-Q8_0.gguf": file(2, kind="adapter"),
    "pirate-Q8_0.gguf": file(2, kind="adapter"),
    "X-Q8_0.imatrix.gguf": file(1, kind="imatrix"),
    "ggml-vocab-X-Q8_0.gguf": file(1, blocks=()),
}


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        yield hub


@pytest.fixture(params=["folder", "repository"])
def pick(request, hub, tmp_path):
    def from_folder(files, pattern=None, **options):
        for name, content in files.items():
            (tmp_path / "x" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "x" / name).write_bytes(content)
        path = resolve_model(tmp_path / "x", pattern, **options)
        return path.relative_to(tmp_path / "x").as_posix()

    def from_repository(files, pattern=None, **options):
        commit = hub.publish("acme/x", files)
        hub.downloads.clear()
        path = resolve_model("acme/x", pattern, revision=commit, **options)
        name = path.as_posix().partition(f"{commit}/")[2]
        assert set(hub.downloads) <= {name}
        hub.requests.clear()
        assert resolve_model("acme/x", pattern, revision=commit, **options) == path
        assert hub.requests == []
        return name

    return {"folder": from_folder, "repository": from_repository}[request.param]


@pytest.mark.parametrize("companion", COMPANIONS)
def test_a_companion_in_a_preferred_format_is_passed_over(pick, companion):
    files = {"X-MXFP4.gguf": Q4, companion: COMPANIONS[companion]}
    assert pick(files) == pick(files, "*.gguf") == "X-MXFP4.gguf"
    assert pick(files, companion) == companion
    with raises_one_line(ModelNotFoundError, "companions", "choose from: X-MXFP4.gguf"):
        pick(files, "*Q8_0*")


def test_all_at_once(pick):
    files = {"X-Q8_0.gguf": Q8} | COMPANIONS
    assert pick(files) == pick(files, "*Q8_0.gguf") == "X-Q8_0.gguf"
    assert pick(files, "eagle3*") == "eagle3-X-Q8_0.gguf"


def test_a_tag(hub):
    hub.publish(
        "acme/x", {"X-Q8_0.gguf": Q8, "X-Q4_0.gguf": Q4, "mtp-X-F16.gguf": HEAD} | COMPANIONS
    )
    hub.faults = [Fault("header", 502)]
    assert resolve_model("acme/x:Q8_0").name == "X-Q8_0.gguf"
    with raises_one_line(ModelNotFoundError, "tagged F16", "companions"):
        resolve_model("acme/x:F16")


@pytest.mark.parametrize(
    ("model", "content"),
    [
        ("X-MTP-Q4_K_M.gguf", WITH_HEAD),
        ("MTP/X-Q4_K_M.gguf", WITH_HEAD),
        ("X-imatrix-Q4_K_M.gguf", Q4),
        ("X-LoRA-merged-Q4_K_M.gguf", Q4),
        ("Assistant-7B-Q4_K_M.gguf", Q4),
        ("Draft-Writer-Q4_K_M.gguf", Q4),
        ("X-no-mmproj-Q4_K_M.gguf", Q4),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_model_may_have_such_a_word_in_its_name(pick, model, content):
    files = {model: content}
    for others in (
        {},
        {"mmproj-F16.gguf": PROJECTOR, "X-MTP-Q8_0.gguf": HEAD},
        {"X-Q8_0.gguf": Q8},
    ):
        files |= others
        assert pick(files) == pick(files, "*Q4_K_M*") == model


def test_two_models_are_still_the_users_choice(pick):
    with raises_one_line(ModelNotFoundError, "Multiple files"):
        pick({"Assistant-Q8_0.gguf": Q8, "Coder-Q8_0.gguf": Q8})


def test_of_a_model_with_and_without_its_head_the_plain_one_is_taken(pick):
    assert pick({"X-Q4_K_M.gguf": Q4, "X-MTP-Q4_K_M.gguf": WITH_HEAD}) == "X-Q4_K_M.gguf"


def test_plain_names_need_no_header(hub):
    hub.publish("acme/x", {"X-Q4_K_M.gguf": Q4, "X-Q8_0.gguf": Q8, "mmproj-F16.gguf": PROJECTOR})
    resolve_model("acme/x")
    assert hub.headers_read == []


def test_a_draft_that_version_0_1_picked_is_not_picked_again(hub, tmp_path):
    draft = "X-Q8_0-eagle3.gguf"
    files = {"X-MXFP4.gguf": Q4, draft: COMPANIONS[draft]}
    commit = hub.publish("acme/x", files)
    huggingface_hub.hf_hub_download("acme/x", draft, revision=commit)
    (folder := tmp_path / "surefoot-cache/v1/listings/acme--x").mkdir(parents=True)
    record = {"revision": "main", "commit": commit, "files": list(files), "saved_ns": 1}
    (folder / "0123456789abcdef.json").write_text(json.dumps(record))
    assert resolve_model("acme/x").name == "X-MXFP4.gguf"


def test_a_format_that_is_asked_for_is_had_or_refused(pick):
    files = {"X-Q4_K_M.gguf": Q4, "X-F16.gguf": file(160)}
    assert pick(files, weight_format="f16") == "X-F16.gguf"
    with raises_one_line(ModelNotFoundError, "tagged bf16"):
        pick(files, weight_format="bf16")
    with raises_one_line(InvalidArgumentError, "cannot be had as f16"):
        pick(files, "*Q4*", weight_format="f16")


def test_a_header_that_is_cut_or_damaged_raises_nothing():
    header = WITH_HEAD[:400]
    for index in range(len(header)):
        assert kind_of_stream(iter([header[:index]]), "x.gguf") in (None, "model")
        damaged = header[:index] + b"\xff" + header[index + 1 :]
        assert kind_of_stream(iter([damaged]), "x.gguf") in (None, "model", "companion")
