"""Converts a transformers checkpoint to GGUF."""

from collections.abc import Mapping
from pathlib import Path

from surefoot.convert.adapter import MERGED_ADAPTER, Adapter, read_adapter
from surefoot.convert.architectures import describe_model, text_config
from surefoot.convert.checkpoint import CONFIG, Checkpoint
from surefoot.convert.documents import Document, read_json
from surefoot.convert.importance import Calibration
from surefoot.convert.layout import ModelLayout, match_tensors, part_settings, with_own_output
from surefoot.convert.modules import read_modules
from surefoot.convert.quantized import join_scales, refuse_other_quantizations, refuse_rotations
from surefoot.convert.safetensors import StoredTensor, read_tensor_index
from surefoot.convert.sampling import sampling_metadata
from surefoot.convert.tensors import Tensor
from surefoot.convert.towers import describe_tower, has_tower
from surefoot.convert.towers.encoder import tower_name
from surefoot.convert.towers.settings import Settings
from surefoot.convert.vocabulary import vocabulary_metadata
from surefoot.convert.writer import write_gguf
from surefoot.errors import ModelError, ModelFileError, UnsupportedModelError
from surefoot.util.interrupts import suppress


def convert_checkpoint(
    checkpoint: Checkpoint,
    destination: Path,
    weight_format: str,
    progress: bool,
    calibration: Calibration | None = None,
) -> None:
    # The small files come first, so that a model is refused before its weights are downloaded.
    base, config, adapter = _with_base(checkpoint)
    layout = describe_model(config)
    refuse_other_quantizations(config)
    refuse_rotations(base)
    modules = read_modules(checkpoint, layout)
    vocabulary = vocabulary_metadata(checkpoint, text_config(config), layout.vocab_size)
    sampling = sampling_metadata(checkpoint)
    stored = read_tensor_index(base, config)
    if predicting := layout.with_predictor:
        with suppress(ModelError):  # The model's results are the same without.
            match_tensors(predicting, _sources(predicting, stored, config), base.origin)
            layout = predicting
    settings, sources = layout.metadata | modules.settings, _sources(layout, stored, config)
    if adapter:
        layout = with_own_output(layout)
        sources = adapter.merged(layout, sources)
    tensors, vectors = part_settings(layout, match_tensors(layout, sources, base.origin))
    tensors += modules.tensors(checkpoint)
    settings |= vectors
    metadata = {
        "general.name": checkpoint.title,
        **sampling,
        **{f"{layout.architecture}.{key}": value for key, value in settings.items()},
        **{f"tokenizer.ggml.{key}": value for key, value in layout.tokenizer_metadata.items()},
        **vocabulary,
        **({MERGED_ADAPTER: adapter.digest()} if adapter else {}),
        **modules.prompts,
    }
    write_gguf(
        destination, layout.architecture, metadata, tensors, weight_format, progress, calibration
    )


def has_vision(checkpoint: Checkpoint) -> bool:
    """Whether it has a tower of a family that can be converted. Reads only config.json."""
    return has_tower(read_json(checkpoint, CONFIG))


def convert_projector(
    checkpoint: Checkpoint, destination: Path, weight_format: str, progress: bool
) -> None:
    """Writes the vision tower as an mmproj file."""
    base, config, adapter = _with_base(checkpoint)
    if not has_tower(config):
        raise UnsupportedModelError(f"{config.origin} describes no tower that can be converted")
    layout = describe_tower(Settings(checkpoint, config, describe_model(config)))
    refuse_other_quantizations(config)
    sources = _sources(layout, read_tensor_index(base, config, layout.usual_name), config)
    if not any(map(tower_name, sources)):
        raise ModelFileError(
            f"{base.origin} holds only the text model's weights, without the vision tower that "
            "its config.json describes; name the mmproj file of the model that it was made from"
        )
    if adapter:
        sources = adapter.merged(layout, sources)
    metadata = {
        "general.type": "mmproj",
        "general.name": checkpoint.title,
        **{f"{layout.architecture}.{key}": value for key, value in layout.metadata.items()},
    }
    tensors = match_tensors(layout, sources, base.origin)
    write_gguf(destination, layout.architecture, metadata, tensors, weight_format, progress)


def _with_base(checkpoint: Checkpoint) -> tuple[Checkpoint, Document, Adapter | None]:
    """The checkpoint that has the weights, its config, and any adapter to merge into them."""
    config = read_json(checkpoint, CONFIG)
    adapter = read_adapter(checkpoint, config)
    base = adapter.base() if adapter else checkpoint
    return base, config if base is checkpoint else read_json(base, CONFIG), adapter


def _sources(
    layout: ModelLayout, stored: Mapping[str, StoredTensor], config: Document
) -> Mapping[str, Tensor]:
    wanted = {name: stored[name] for name in stored if layout.usual_name(name) is not None}
    return join_scales(wanted, config)
