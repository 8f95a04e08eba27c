"""The parameters of a Modelfile, as the defaults of replies."""

from typing import Any

from surefoot.errors import InvalidArgumentError, ModelFileError
from surefoot.model.options.defaults import sampling_of
from surefoot.model.options.reply import ReplyOptions
from surefoot.store.entry import Modelfile

OUR_NAMES = {"num_predict": "max_tokens", "mirostat": "mirostat_mode"}


def own_options(name: str, modelfile: Modelfile) -> ReplyOptions:
    """The others describe the machine, or are of samplers that Ollama has retired."""
    values = {OUR_NAMES.get(key, key): value for key, value in modelfile.parameters.items()}
    if values.get("max_tokens") in (0, -2):  # Ollama's other ways to set no limit.
        values["max_tokens"] = -1
    try:
        if (options := ReplyOptions.of(values)).given():
            sampling_of(options, 0)
    except InvalidArgumentError as error:
        raise ModelFileError(f"The parameters of {name} cannot be used: {error}") from None
    return options


def as_parameters(options: ReplyOptions) -> dict[str, Any]:
    theirs = {ours: name for name, ours in OUR_NAMES.items()}
    return {theirs.get(name, name): value for name, value in options.given().items()}
