"""Serve models to OpenAI and Ollama clients. Those in Ollama's store are served too.

It takes every flag of `python -m llama_cpp.server`, with underscores or dashes, and the everyday
flags of llama-server.

examples:
  surefoot serve HuggingFaceTB/SmolLM2-360M-Instruct
  surefoot serve model.gguf --model-alias llama3:8b --port 11434
  surefoot serve -hf Qwen/Qwen3-8B-GGUF:Q4_K_M -c 16384 --temp 0.6 --port 8080
"""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from surefoot.cli import llama_server_flags, option_flags
from surefoot.cli.extras import require_extra
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.reply import ReplyOptions

SUMMARY = "serve OpenAI's and Ollama's APIs"
OPERANDS = "[MODEL ...]"

_LISTS = ("allowed_hosts", "cors_origins", "trusted_proxies")


def add_arguments(parser: ArgumentParser) -> None:
    require_extra("server")
    from surefoot.server.settings import REPLY_KEYS, ModelSettings, ServerSettings

    parser.add_argument(
        "models",
        nargs="*",
        metavar="MODEL",
        help="a GGUF file, a folder, or a Hugging Face repository; the first is loaded at once",
    )
    parser.add_argument(
        "--config-file",
        action=option_flags.Once,  # It may hold all that guards the server, as api_key does.
        metavar="FILE",
        help="JSON or YAML: the server's keys, and a list of `models` with theirs",
    )
    for title, settings in (("the server", ServerSettings), ("the models", ModelSettings)):
        group = parser.add_argument_group(title)
        for key, field in settings.model_fields.items():
            if key not in (*LoadOptions.declared(), *REPLY_KEYS):
                help = _help(field.description, field.default)
                options = _flag_options(key, field.annotation)
                aliases = llama_server_flags.ALIASES.get(key, "").split()
                group.add_argument(*aliases, *option_flags.flags_of(key), help=help, **options)
    option_flags.add_load_flags(parser)
    group = parser.add_argument_group("sampling, where a request says nothing")
    for key in REPLY_KEYS:
        option_flags.add_flag(group, key, ReplyOptions.declared()[key])
    llama_server_flags.add_flags(parser)


def execute(arguments: Namespace) -> None:
    from surefoot.server.configuration import configure
    from surefoot.server.listening import listening_sockets, serve
    from surefoot.server.log import start_logging
    from surefoot.server.service import Service

    flags = {key: value for key, value in vars(arguments).items() if value is not None}
    del flags["execute"]
    flags = llama_server_flags.as_settings(flags)
    models = [{"model": name} for name in flags.pop("models")]
    configuration = configure(flags, models)
    start_logging(configuration.server.log_level)
    # The port comes first, so that one in use is found before a download. Early clients wait.
    with listening_sockets(configuration.server) as sockets:
        with plain_progress_unless_terminal():
            service = Service.of(configuration, progress=True)
        serve(service, sockets)


def _flag_options(key: str, annotation: Any) -> dict[str, Any]:
    """Values stay text, for the settings to check as they do a variable's."""
    if annotation in (bool, bool | None) or key == "flash_attn":
        return {"dest": key, "metavar": "BOOL", "nargs": "?", "const": "true"}
    if key in _LISTS:
        return {"dest": key, "metavar": "ITEM ...", "nargs": "+", "action": "extend"}
    action = option_flags.Once if key == "api_key" else "store"
    return {"dest": key, "metavar": "VALUE", "action": action}


def _help(description: str | None, default: object) -> str:
    is_worth_saying = default and isinstance(default, int | str)
    suffix = f" (default: {str(default).lower()})" if is_worth_saying else ""
    return description + suffix if description else SUPPRESS
