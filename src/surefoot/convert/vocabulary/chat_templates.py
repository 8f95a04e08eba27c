"""Finding a checkpoint's chat templates."""

from pathlib import PurePosixPath

from surefoot.convert.checkpoint import NAMED_TEMPLATES_FOLDER, Checkpoint
from surefoot.convert.documents import Document, read_json, read_text, reading
from surefoot.convert.layout import Metadata

_DEFAULT = "default"


def chat_template_metadata(checkpoint: Checkpoint, settings: Document) -> Metadata:
    templates = (
        _from_files(checkpoint)
        or _from_settings(settings)
        or _from_settings(read_json(checkpoint, "chat_template.json"))  # A processor's.
    )
    metadata: Metadata = {}
    if _DEFAULT in templates:
        metadata["tokenizer.chat_template"] = templates.pop(_DEFAULT)
    if templates:
        metadata["tokenizer.chat_templates"] = list(templates)
    return metadata | {f"tokenizer.chat_template.{name}": text for name, text in templates.items()}


def _from_files(checkpoint: Checkpoint) -> dict[str, str]:
    templates = {}
    for file in sorted(checkpoint.files):
        if file == "chat_template.jinja":
            name = _DEFAULT
        elif file.startswith(f"{NAMED_TEMPLATES_FOLDER}/") and file.endswith(".jinja"):
            name = PurePosixPath(file).stem
        else:
            continue
        templates[name] = read_text(checkpoint.path_of(file))
    return templates


def _from_settings(settings: Document) -> dict[str, str]:
    entries = settings.fields.get("chat_template") or []
    if isinstance(entries, str):
        return {_DEFAULT: entries}
    with reading(settings.origin):
        named = [Document(settings.origin, entry) for entry in entries]
        return {str(one.fields["name"]): one.optional("template", str) or "" for one in named}
