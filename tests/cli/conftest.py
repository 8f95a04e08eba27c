from collections.abc import Iterator
from pathlib import Path

import pytest
from cli_models import with_bytes_replaced, with_rows_set

from support.hf_models import make_llama_folder
from surefoot import Llama
from surefoot.store import convert_model


@pytest.fixture(scope="session")
def cli_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_llama_folder(tmp_path_factory.mktemp("cli") / "tiny", max_position_embeddings=2**16)


@pytest.fixture(scope="session")
def cli_model(cli_folder: Path) -> Path:
    """It never ends a reply by itself, since its end tokens' logits are far from the top."""
    plain = cli_folder.with_name("plain.gguf")
    convert_model(cli_folder, plain, weight_format="f32", progress=False)
    return with_rows_set(plain, plain.with_name("tiny.gguf"), "output.weight", slice(3), 0)


@pytest.fixture(scope="session")
def cli_base_model(cli_model: Path) -> Path:
    """The same, with no chat template, and named as a base model."""
    copy = cli_model.with_name("base.gguf")
    with_bytes_replaced(cli_model, copy, b".chat_template", b".some_old_text")
    return with_bytes_replaced(copy, copy, b"\0\0\0tiny", b"\0\0\0base")


@pytest.fixture(scope="session")
def cli_llm(cli_model: Path) -> Iterator[Llama]:
    with Llama(cli_model, device="cpu") as llm:
        yield llm
