"""A model and a conversation with it, which a chat can change, save and load."""

import hashlib
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from surefoot.cli import console, model_source, option_flags
from surefoot.cli.conversation import RAW_HAS_NO_PICTURES, Conversation
from surefoot.cli.pictures import mentioned_in, read_picture
from surefoot.cli.progress import plain_progress_unless_terminal
from surefoot.errors import InvalidArgumentError, ModelFileError, UnsupportedFeatureError
from surefoot.llama_speculative import LlamaPromptLookupDecoding
from surefoot.model import drafting
from surefoot.model.configuring import context_settings
from surefoot.model.model import Model
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.parameters import as_parameters
from surefoot.model.options.reply import ReplyOptions
from surefoot.server.tasks import PROMPT_LOOKUP
from surefoot.store import catalog
from surefoot.store.entry import Entry, Modelfile
from surefoot.store.projectors import Blind, Projector
from surefoot.util.interrupts import suppress
from surefoot.vision.limits import check_count
from surefoot.vision.pictures import Picture

# The flags that say how this machine runs a model. The others suit only the one that was named.
_FOR_ANY_MODEL = (
    "n_ctx n_threads device n_gpu_layers n_cpu_moe main_gpu split_mode tensor_split use_mmap "
    "type_k type_v swa_full speculate seed chat_template_kwargs last_n_tokens_size vision "
    "mmproj_offload image_min_tokens image_max_tokens"
)
# Those of them that change the answers, and that a Modelfile has no place for.
_NOT_SAVED = {"chat_template_kwargs", "image_min_tokens", "image_max_tokens"}


class Session:
    def __init__(self, arguments: Namespace, *, is_chat: bool) -> None:
        self._arguments, self._is_chat = arguments, is_chat
        self._flags = option_flags.load_options(arguments)
        # The seed is the model's, so that the replies of a chat differ from each other.
        self._asked = as_parameters(ReplyOptions.of(vars(arguments) | {"seed": None}))
        context_settings(self._flags)  # What is wrong in itself fails before any download.
        self.entry = model_source.find_entry(arguments)
        self._first_path = self.entry.path.resolve()
        if self._flags.draft_model != PROMPT_LOOKUP:
            self._flags.draft_model = model_source.find_draft(arguments)
        self._options = self._flags
        self._model: Model | None = None
        self.attached: list[Picture] = []  # For the next message.
        self.conversation = Conversation(raw=arguments.raw, show_speed=not arguments.quiet)
        self._begin(arguments.system, self._asked)
        self._open(self.entry, self._options)

    @property
    def model(self) -> Model:
        """After another has failed to take its place, it is loaded again."""
        return self._model or self._open(self.entry, self._options)

    def close(self) -> None:
        model, self._model = self._model, None
        if model:
            model.close()

    def attach(self, pictures: Sequence[Picture]) -> None:
        """Brings the projector now, with the progress that the command line asks for."""
        if not pictures:
            return
        if self.conversation.raw:
            raise InvalidArgumentError(RAW_HAS_NO_PICTURES)
        if isinstance(projector := self.projector(), Blind):
            raise UnsupportedFeatureError(f"{self.entry.name} cannot see: {projector.reason}")
        check_count(len(self.attached) + len(pictures))
        self._bring(projector)
        self.attached += pictures

    def ask(self, typed: str, *, after: str = "") -> None:
        """Only what the user typed can name a picture: the text `after` may be anybody's."""
        try:
            question = "\n\n".join(filter(None, [after, self._without_pictures(typed)]))
            self.conversation.answer(self.model, question, self.attached)
        finally:
            self.attached = []  # One of them may be why it failed.

    def projector(self) -> Projector | Blind:
        return model_source.find_projector(self.entry, self._options)

    def resize(self, context_length: int) -> None:
        self._open(self.entry, replace(self._options, n_ctx=context_length))

    def load(self, name: str) -> None:
        """What was saved with it beats the command line, or a saved chat would not come back."""
        with plain_progress_unless_terminal():
            entry = catalog.resolve(name, progress=not self._arguments.quiet)
        options, own = self._flags, entry.modelfile
        if entry.path.resolve() != self._first_path:
            options = LoadOptions.of({key: vars(options)[key] for key in _FOR_ANY_MODEL.split()})
        beaten = {"n_ctx": "num_ctx", "seed": "seed", "last_n_tokens_size": "repeat_last_n"}
        unset: dict[str, Any] = {key: None for key, by in beaten.items() if by in own.parameters}
        self._open(entry, replace(options, **unset))
        asked = {key: value for key, value in self._asked.items() if key not in own.parameters}
        self._begin(own.system or self._arguments.system, asked)

    def save(self, name: str) -> None:
        """As a model of the catalogue, which begins with this conversation."""
        _check_replaceable(name, self.entry)
        modelfile = self.modelfile()
        if modelfile.digest:  # Clients tell models apart by it.
            digest = hashlib.sha256(ascii(modelfile).encode()).hexdigest()
            modelfile = replace(modelfile, digest=digest)
        entry = replace(self.entry, modelfile=modelfile, adapters=self.adapters())
        if self._options.mmproj and isinstance(projector := self.projector(), Projector):
            entry = replace(entry, projector=self._bring(projector))
        catalog.keep(name, entry)

    def adapters(self) -> tuple[Path, ...]:
        from surefoot.store.adapters import adapter_file

        given = self._options.lora_path
        return (adapter_file(given, self.entry.path).absolute(),) if given else self.entry.adapters

    def modelfile(self) -> Modelfile:
        """The model's own, with all that was set and said since."""
        own, conversation = self.entry.modelfile, self.conversation
        flags = {"num_ctx": self._options.n_ctx, "repeat_last_n": self._options.last_n_tokens_size}
        given = {key: value for key, value in flags.items() if value}
        return replace(
            own,
            system=conversation.system or "",
            messages=conversation.saved_turns(),
            parameters={**own.parameters, **given, **conversation.parameters},
        )

    def unsaved_flags(self) -> list[str]:
        """Those that change the answers, and that a Modelfile has no place for."""
        usual, flags = LoadOptions().given(), option_flags.flags_by_keyword()
        kept = {*_FOR_ANY_MODEL.split(), "lora_path", "draft_model", "mmproj"} - _NOT_SAVED
        changed = [key for key, value in self._options.given().items() if usual.get(key) != value]
        return [flags[key] for key in changed if key not in kept] + ["--raw"] * self._arguments.raw

    def _without_pictures(self, typed: str) -> str:
        """Attaches those that it names. To a model that cannot see, a path is only text."""
        found = mentioned_in(typed)
        if self.conversation.raw or not (found.paths or found.missing):
            return typed
        if isinstance(projector := self.projector(), Blind):
            if found.paths:
                console.warning(
                    f"Only the name of {found.paths[0]} is sent, since the model cannot see: "
                    f"{projector.reason}"
                )
            return typed
        for name in found.missing:
            console.warning(f"There is no picture at {name}, so only that name is sent")
        check_count(len(found.paths))
        self.attach(list(map(read_picture, found.paths)))
        for path in () if self._arguments.quiet else found.paths:
            console.status(f"Added the picture {console.printable(path)}")
        return found.text

    def _bring(self, projector: Projector) -> Path:
        with plain_progress_unless_terminal():
            return projector.path(progress=not self._arguments.quiet)

    def _begin(self, system: str | None, parameters: dict[str, Any]) -> None:
        own = Modelfile() if self._arguments.raw else self.entry.modelfile
        self.conversation.system = (own.system or None) if system is None else system
        self.conversation.turns = list(own.messages)
        self.conversation.parameters = dict(parameters)

    def _open(self, entry: Entry, options: LoadOptions) -> Model:
        self.close()  # First, since memory may not hold both.
        # The conversation holds these, so that they can be changed, cleared and dropped.
        bare = replace(entry, modelfile=replace(entry.modelfile, system="", messages=()))
        looks_up = options.draft_model == PROMPT_LOOKUP
        given = replace(options, draft_model=None) if looks_up else options
        model = Model.of(bare, given, defers=not self._is_chat)
        try:
            self.conversation.check(model)
        except BaseException:
            model.close()
            raise
        if looks_up:
            model.settings.drafter = drafting.drafter(LlamaPromptLookupDecoding(), model)
        self.entry, self._options, self._model = entry, options, model
        if self._arguments.verbose:
            threads = console.counted(model.context.threads, "thread")
            console.status(f"Loaded {console.printable(str(entry.path))}\n{model.placement}")
            console.status(f"{threads}, a context of {model.context.context_length} tokens")
        return model


def _check_replaceable(name: str, entry: Entry) -> None:
    """Replacing a name frees its files, which a slip of the finger must not do."""
    with suppress(ModelFileError):  # Its files are gone already.
        old = catalog.find(name)
        if old and (old.origin != "created" or old.path.resolve() != entry.path.resolve()):
            raise InvalidArgumentError(f"{old.name} is another model: choose another name")
