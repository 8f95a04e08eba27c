"""The texts that an embedding model expects before its inputs, such as `query: `."""

from collections.abc import Mapping

from surefoot.errors import InvalidArgumentError

# GGUF has no keys of its own for them.
PROMPT_PREFIX = "tokenizer.embedding_prompt."


def prompt_named(metadata: Mapping[str, str], name: object) -> str:
    names = [key.removeprefix(PROMPT_PREFIX) for key in metadata if key.startswith(PROMPT_PREFIX)]
    if not names:
        raise InvalidArgumentError(
            "The file names no prompts: leave prompt_name out, and put any prefix in the text"
        )
    if name not in names:
        raise InvalidArgumentError(f"prompt_name is {name!r}; the model has {', '.join(names)}")
    return metadata[f"{PROMPT_PREFIX}{name}"]
