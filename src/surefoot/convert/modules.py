"""What a sentence-transformers model does after its transformer."""

import itertools
from dataclasses import dataclass, field

from gguf import PoolingType

from surefoot.convert.checkpoint import CONFIG, WHOLE_WEIGHTS, Checkpoint
from surefoot.convert.documents import Document, parse_json, read_json, reading
from surefoot.convert.layout import (
    Metadata,
    ModelLayout,
    OutputTensor,
    match_tensors,
    weight,
    with_biases,
)
from surefoot.convert.safetensors import read_header
from surefoot.errors import ModelFileError, UnsupportedModelError
from surefoot.text.embedding_prompts import PROMPT_PREFIX

_MODULES = "modules.json"
# Normalizing is the caller's choice: `embed(normalize=True)`.
_KNOWN_MODULES = ("Transformer", "Pooling", "Dense", "Normalize")
_ACTIVATIONS = ("Identity", "GELU", "ReLU", "Sigmoid", "SiLU", "Tanh")
# A mode is either named in `pooling_mode`, or has a flag of its own with a longer name.
_MODES = {
    "mean": PoolingType.MEAN,
    "mean_tokens": PoolingType.MEAN,
    "cls": PoolingType.CLS,
    "cls_token": PoolingType.CLS,
    "lasttoken": PoolingType.LAST,
}


@dataclass
class Modules:
    settings: Metadata = field(default_factory=dict)  # Keys lack the architecture's prefix.
    prompts: Metadata = field(default_factory=dict)  # By their whole keys.
    # Each Dense module's weights file, and a layout that takes its tensors.
    dense: list[tuple[str, ModelLayout]] = field(default_factory=list)

    def tensors(self, checkpoint: Checkpoint) -> list[OutputTensor]:
        found = []
        for name, layout in self.dense:
            stored = {each.name: each.as_floats() for each in read_header(checkpoint.path_of(name))}
            found += match_tensors(layout, stored, f"{checkpoint.origin}/{name}")
        return found


def read_modules(checkpoint: Checkpoint, model: ModelLayout) -> Modules:
    """It reads no weights."""
    modules = Modules()
    if _MODULES not in checkpoint.files:
        return modules
    origin = f"{checkpoint.origin}/{_MODULES}"
    with reading(origin):
        listed = [
            (module["type"].rpartition(".")[2], module["path"])
            for module in parse_json(checkpoint, _MODULES)
        ]
    _check_kinds([kind for kind, _ in listed], origin)
    width = model.metadata.get("embedding_length_out", model.metadata["embedding_length"])
    for kind, folder in listed:
        if kind == "Pooling":
            config = _config(checkpoint, folder)
            modules.settings["pooling_type"] = int(_pooling_type(config))
            # We always pool the prompt too, so such a model's would not do what they should.
            if config.optional("include_prompt", bool) is not False:
                modules.prompts = _prompts(checkpoint)
        elif kind == "Dense":
            config = _config(checkpoint, folder)
            if config.count("in_features") != width:
                raise ModelFileError(
                    f"in_features in {config.origin} is not {width!s}, the width of what comes "
                    "before it; take all the files from the same model"
                )
            width = config.count("out_features")
            settings, layout = _dense(f"dense_{len(modules.dense) + 2}", config)
            modules.settings |= settings
            modules.dense.append((_weights_file(checkpoint, folder), layout))
    return modules


def _check_kinds(kinds: list[str], origin: str) -> None:
    if unknown := [kind for kind in kinds if kind not in _KNOWN_MODULES]:
        raise UnsupportedModelError(
            f"{origin} lists a {unknown[0]} module, which is not supported, and without which the "
            "embeddings would be wrong"
        )
    for before, kind in itertools.pairwise(["Transformer", *kinds]):
        if kind == "Dense" and before not in ("Pooling", "Dense"):
            raise UnsupportedModelError(
                f"{origin} lists a Dense module after a {before} one; only those that follow the "
                "pooling are supported"
            )


def _config(checkpoint: Checkpoint, folder: str) -> Document:
    if (name := f"{folder}/{CONFIG}") not in checkpoint.files:
        raise ModelFileError(f"{checkpoint.origin} lacks {name}; download the whole model again")
    return read_json(checkpoint, name)


def _prompts(checkpoint: Checkpoint) -> Metadata:
    named = read_json(checkpoint, "config_sentence_transformers.json").section("prompts")
    return {PROMPT_PREFIX + name: named.optional(name, str) or "" for name in named.fields}


def _weights_file(checkpoint: Checkpoint, folder: str) -> str:
    if (name := f"{folder}/{WHOLE_WEIGHTS}") not in checkpoint.files:
        raise ModelFileError(
            f"{checkpoint.origin} lacks {name}; download the whole model again, or if it has only "
            "pickled weights, save it anew with sentence-transformers"
        )
    return name


def _dense(name: str, config: Document) -> tuple[Metadata, ModelLayout]:
    config.require("use_residual", False)
    for key in ("module_input_name", "module_output_name"):
        config.require(key, "sentence_embedding")
    function = config.optional("activation_function", str) or "torch.nn.Tanh"
    if not function.startswith("torch.") or (kind := function.split(".")[-1]) not in _ACTIVATIONS:
        raise UnsupportedModelError(
            f"{config.origin} has the activation {function}; only torch's "
            f"{', '.join(_ACTIVATIONS)} are supported"
        )
    inputs, outputs = config.count("in_features"), config.count("out_features")
    settings: Metadata = {f"{name}_feat_in": inputs, f"{name}_feat_out": outputs}
    if kind != "Identity":
        settings[f"{name}_activation"] = kind.lower()
    matrix = weight(name, "linear", outputs, inputs).in_f32()
    rules = [matrix] if config.optional("bias", bool) is False else with_biases(matrix)
    return settings, ModelLayout("Dense", 0, {}, rules, block_count=0, block_rules=lambda _: ())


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
