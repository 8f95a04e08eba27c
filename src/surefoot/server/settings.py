"""The server's settings, under llama-cpp-python's names. Each is a flag, an environment variable
and a key of the config file."""

import ipaddress
import os
from collections.abc import Callable, Mapping
from dataclasses import fields, make_dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from typing_extensions import Self

from surefoot.errors import UnsupportedFeatureError
from surefoot.model.options import kinds
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.reply import ReplyOptions
from surefoot.server.durations import seconds

__all__ = ["ConfigFileSettings", "ModelSettings", "ServerSettings", "Settings"]

# Without one of these the server is open, so a value that went missing must not pass for none.
SECURING_KEYS = ("api_key", "ssl_certfile", "ssl_keyfile")

# The options of a reply that are settings too. The seed and the penalties' window are load options.
REPLY_KEYS = [key for key in ReplyOptions.declared() if key not in ("seed", "repeat_last_n")]
_DECLARED = {**{key: ReplyOptions.declared()[key] for key in REPLY_KEYS}, **LoadOptions.declared()}

# llama-cpp-python lacks these keys, so their variables need not go without a prefix.
_PREFIXED = {
    "allowed_hosts", "cors_origins", "trusted_proxies", "log_level", "max_body_bytes", "max_queue",
    "worker_timeout", "read_timeout", "write_timeout", "drain_timeout", "truncate", "keep_alive",
    "device", "n_cpu_moe", "pooling_type", "attention_type", "lora_scale", "swa_full", "spm_infill",
    "speculate", "lora_adapters", "lora_scales", "max_stored_bytes", "max_stored_responses",
    "max_memory", "max_upload_bytes", "vision", "mmproj", "mmproj_offload", "image_min_tokens",
    "image_max_tokens", *REPLY_KEYS,
}  # fmt: skip


def _filled(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Give it a value, or leave it out")
    return text


def _sendable(key: str) -> str:
    if key != key.strip() or not key.isprintable():
        raise ValueError("no client can send a key with a line break in it, or spaces around it")
    return key


def _network(text: str) -> str:
    if text != "*":
        ipaddress.ip_network(text)
    return text


_Filled = Annotated[str, AfterValidator(_filled)]
_Key = Annotated[_Filled, AfterValidator(_sendable)]
_Networks = Annotated[list[Annotated[str, AfterValidator(_network)]], BeforeValidator(kinds.words)]
_Level = Annotated[
    Literal["debug", "info", "warning", "error", "critical"],
    BeforeValidator(lambda name: str(name).lower()),
]
_Duration = Annotated[float, BeforeValidator(seconds)]
_Words = Annotated[list[str], BeforeValidator(kinds.words)]


def _setting(default: Any, description: str | None = None, **limits: Any) -> Any:
    """One that has no description is left out of `--help`."""
    return Field(default, description=description, **limits)


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=(), hide_input_in_errors=True)

    @classmethod
    def variables(cls) -> dict[str, str]:
        """The name of each key's variable."""
        keys = (key for key in cls.model_fields if key != "models")
        return {key: "SUREFOOT_" * (key in _PREFIXED) + key.upper() for key in keys}

    @classmethod
    def environment(cls) -> dict[str, str]:
        """Names ignore case, but capitals win."""
        variables = sorted(os.environ.items(), reverse=True)
        found = {name.upper(): value for name, value in variables if value}
        return {key: found[name] for key, name in cls.variables().items() if name in found}

    @model_validator(mode="wrap")
    @classmethod
    def _with_environment(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        """What only a variable gives does not count as set, so a config file can still beat it."""
        if not isinstance(given, Mapping):
            return validate(given)
        stated = {k: v for k, v in given.items() if v is not None or k not in SECURING_KEYS}
        settings = validate(cls.environment() | stated)
        settings.model_fields_set.intersection_update(stated)
        return settings


class ServerSettings(_Settings):
    host: _Filled = _setting("localhost", "the address to listen on; 0.0.0.0 is every one")
    port: int = _setting(8000, "0 picks a free one; Ollama's is 11434", ge=0, le=65535)
    api_key: _Key | None = _setting(None, "what clients must send as a bearer token", repr=False)
    ssl_keyfile: _Filled | None = _setting(None, "the private key for HTTPS")
    ssl_certfile: _Filled | None = _setting(None, "the certificate for HTTPS")
    root_path: str = _setting("", "the prefix under which a proxy serves the routes")
    allowed_hosts: _Words = _setting([], "the names by which the server may be reached")
    cors_origins: _Words = _setting([], "web origins that may call it, beside this machine's apps")
    trusted_proxies: _Networks = _setting(
        [], "addresses or networks whose X-Forwarded-* is believed"
    )
    log_level: _Level = _setting("info", "debug, info, warning, error or critical")
    max_body_bytes: int | None = _setting(
        None, "the largest request (default: 16 MiB, or 128 MiB with its pictures)", ge=1
    )
    max_upload_bytes: ByteSize = _setting(
        128 << 30, "the largest file for `ollama create`; 0 allows none", ge=0
    )
    max_queue: int = _setting(256, "how many replies may run or wait, for each model", ge=1)
    max_memory: ByteSize | None = _setting(
        None, "the RAM of all models and their caches, as 12GiB (default: what is free)", gt=0
    )
    max_stored_bytes: int = _setting(256 << 20, "memory for what /v1/responses stores", ge=0)
    max_stored_responses: int = _setting(10_000, "how many responses it stores", ge=0)
    worker_timeout: _Duration = _setting(120, "seconds of silence that mean a worker hangs", ge=1)
    read_timeout: _Duration = _setting(30, "seconds that a client may stall in its request", gt=0)
    write_timeout: _Duration = _setting(300, "seconds that a client may leave a reply unread", gt=0)
    drain_timeout: _Duration = _setting(3600, "seconds for replies to end after SIGTERM", ge=0)
    truncate: bool = _setting(False, "a chat on /api/chat that is too long loses its oldest turns")
    disable_ping_events: bool = _setting(False, "send no comments in a silent stream")
    interrupt_requests: bool = _setting(False)  # No effect: requests are batched.


_ReplyDefaults: Any = make_dataclass(
    "_ReplyDefaults", [(f.name, f.type, None) for f in fields(ReplyOptions) if f.name in REPLY_KEYS]
)


class ModelSettings(_Settings, LoadOptions, _ReplyDefaults):  # type: ignore[misc]
    """The options for loading a model, defaults for its replies, and these."""

    model: str = _setting(..., "as the operand MODEL")
    model_alias: str | None = _setting(None, "the name that clients use, such as llama3:8b")
    hf_model_repo_id: str | None = _setting(None, "a repository, in which --model is a glob")
    keep_alive: _Duration | None = _setting(
        None, "how long an idle model stays: 90, 10m, -1 (default: the first for ever, others 5m)"
    )
    cache: bool = _setting(False, "keep the states of finished replies, to start others from")
    cache_type: Literal["ram", "disk"] = _setting("ram", "ram or disk")
    cache_size: int = _setting(2 << 30, "in bytes", ge=0)

    clip_model_path: str | None = None  # llama-cpp-python's name for mmproj.
    draft_model_num_pred_tokens: int = 10
    hf_tokenizer_config_path: str | None = None
    hf_pretrained_model_name_or_path: str | None = None
    verbose: bool = False

    # These have no effect.
    embedding: bool = False
    logits_all: bool = False
    vocab_only: bool = False
    n_batch: int | None = None
    n_ubatch: int | None = None
    n_threads_batch: int | None = None
    use_mlock: bool | None = None
    numa: bool | int | Literal["distribute", "isolate", "numactl"] | None = None
    offload_kqv: bool | None = None
    flash_attn: bool | Literal["auto"] | None = None
    mul_mat_q: bool | None = None
    lora_base: str | None = None

    rpc_servers: str | None = None  # It is refused.

    def reply_defaults(self) -> dict[str, Any]:
        return {key: value for key in REPLY_KEYS if (value := getattr(self, key)) is not None}

    @field_validator(*_DECLARED, mode="wrap")
    @classmethod
    def _as_declared(cls, value: Any, validate: Callable[[Any], Any], info: ValidationInfo) -> Any:
        kind = _DECLARED[name := info.field_name or ""].kind
        if name == "stop" and isinstance(value, str):
            value = [value]
        elif isinstance(value, str) or (kind.is_list and isinstance(value, list)):
            value = kind.read(value)
        try:
            return None if (value := validate(value)) is None else kind.check(name, value)
        except UnsupportedFeatureError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.pooling_type == 0:
            raise ValueError("pooling_type cannot be 0, since clients expect a vector for a text")
        if self.rpc_servers:
            raise ValueError("rpc_servers is not supported: leave it out")
        if self.clip_model_path:
            if self.mmproj not in (None, self.clip_model_path):
                raise ValueError("clip_model_path and mmproj mean the same, but differ: keep one")
            self.mmproj = self.clip_model_path
        needed = {
            "hf-autotokenizer": "hf_pretrained_model_name_or_path",
            "hf-tokenizer-config": "hf_tokenizer_config_path",
        }.get(self.chat_format or "")
        if needed and not getattr(self, needed):
            raise ValueError(f"the chat format {self.chat_format} needs {needed}")
        if self.hf_tokenizer_config_path and self.chat_format != "hf-tokenizer-config":
            raise ValueError("hf_tokenizer_config_path needs the chat format hf-tokenizer-config")
        return self


class Settings(ServerSettings, ModelSettings):
    """Of a server with one model."""


class ConfigFileSettings(ServerSettings):
    models: list[ModelSettings] = []
