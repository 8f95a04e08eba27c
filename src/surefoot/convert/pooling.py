"""What a sentence-transformers model does after its transformer."""

from gguf import PoolingType

from surefoot.convert.checkpoint import Checkpoint
from surefoot.convert.documents import Document, parse_json, read_json, reading
from surefoot.convert.layout import Metadata
from surefoot.errors import ModelFileError, UnsupportedModelError

_MODULES = "modules.json"
# Normalizing is the caller's choice: `embed(normalize=True)`.
_KNOWN_MODULES = ("Transformer", "Pooling", "Normalize")
# A mode is either named in `pooling_mode`, or has a flag of its own with a longer name.
_MODES = {
    "mean": PoolingType.MEAN,
    "mean_tokens": PoolingType.MEAN,
    "cls": PoolingType.CLS,
    "cls_token": PoolingType.CLS,
    "lasttoken": PoolingType.LAST,
}


def pooling_metadata(checkpoint: Checkpoint) -> Metadata:
    """Keys lack the architecture's prefix."""
    if _MODULES not in checkpoint.files:
        return {}
    origin = f"{checkpoint.origin}/{_MODULES}"
    with reading(origin):
        folders = {
            module["type"].rpartition(".")[2]: module["path"]
            for module in parse_json(checkpoint, _MODULES)
        }
    if unknown := [kind for kind in folders if kind not in _KNOWN_MODULES]:
        raise UnsupportedModelError(
            f"{origin} lists a {unknown[0]} module, which is not supported, and without which the "
            "embeddings would be wrong"
        )
    if "Pooling" not in folders:
        return {}
    name = f"{folders['Pooling']}/config.json"
    if name not in checkpoint.files:
        raise ModelFileError(f"{checkpoint.origin} lacks {name}; download the whole model again")
    return {"pooling_type": int(_pooling_type(read_json(checkpoint, name)))}


def _pooling_type(config: Document) -> PoolingType:
    named = config.fields.get("pooling_mode") or [
        key.removeprefix("pooling_mode_")
        for key, value in config.fields.items()
        if key.startswith("pooling_mode_") and value
    ]
    mode = " and ".join(map(str, named)) if isinstance(named, list) else str(named)
    if mode not in _MODES:
        raise UnsupportedModelError(
            f"{config.origin} asks for the pooling {mode!r}; only one of mean, cls and lasttoken "
            "is supported"
        )
    return _MODES[mode]
