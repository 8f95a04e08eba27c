"""The model that `Llama`, `AsyncLlama`, the command line and the server's worker all run."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from surefoot.errors import ContextOverflowError, DeviceWarning
from surefoot.model import drafting, replies
from surefoot.model.calls import Call, ReplyCall
from surefoot.model.embeddings import embedding_call
from surefoot.model.loading import LoadedModel
from surefoot.model.marked_prompts import marked_prompt
from surefoot.model.old_turns import without_old_turns
from surefoot.model.options.load import LoadOptions
from surefoot.model.options.parameters import own_options
from surefoot.model.options.reply import ReplyOptions
from surefoot.model.ranking import ranking_call
from surefoot.model.requests import (
    CallSettings,
    ChatRequest,
    CompletionRequest,
    EmbedRequest,
    Progress,
    RankRequest,
    SamplingRequest,
)
from surefoot.model.sampling import grammar_of, scheduler_request
from surefoot.model.scoring import ScoreCall, ScoreRequest
from surefoot.native.context import AdapterSet
from surefoot.scheduler.runner import TokenStream
from surefoot.scheduler.sampling.seeds import Seeds
from surefoot.state.llama_state import LlamaState, identity_of, sequence_of, state_of
from surefoot.store import resolve_model
from surefoot.store.catalog.preparing import prepared
from surefoot.store.entry import Entry
from surefoot.store.file_kinds import kind_of_file
from surefoot.util.warn import warn

# What a conversation that had to be shortened may fill. The rest is for the reply.
_SHORTENED_SHARE = 0.75

_UNUSED_PREDICTOR = (
    "draft_model is not used, since it needs the whole model on the CPU, or on GPUs with room "
    "left for it: leave it out, or lower n_ctx"
)

_logger = logging.getLogger("surefoot")


class Model(LoadedModel):
    """Each method checks its request at once, and gives a call that has yet to run.

    Where `settings` are None, they are the model's own.
    """

    def __init__(
        self,
        path: Path,
        options: LoadOptions,
        defaults: ReplyOptions | None = None,
        *,
        vocab_only: bool = False,
        logits_all: bool = False,
        recovers: bool = True,
        defers: bool = False,
    ) -> None:
        """Any draft model comes first, so that this one's context fits in what memory is left."""
        self.draft: LoadedModel | None = None
        self._runner = predictor = None
        self._saved_with: dict[bytes, AdapterSet] = {}  # By the identity in a state.
        try:
            if options.draft_model and not vocab_only:
                found = resolve_model(options.draft_model, progress=False)
                if kind_of_file(found) == "companion":  # It runs within this model.
                    predictor = found
                else:
                    self.draft = drafting.load_draft(found, options, recovers=recovers)
            super().__init__(
                path,
                options,
                defaults,
                vocab_only=vocab_only,
                logits_all=logits_all,
                recovers=recovers,
                defers=defers,
                predictor=predictor,
            )
            if predictor and not self.context.has_predictor:
                warn(_UNUSED_PREDICTOR, DeviceWarning)
            if self.draft:
                drafting.check_draft(self.draft, self)
                self.settings.drafter = drafting.drafter(self.draft, self)
        except BaseException:
            self.close()
            raise

    @classmethod
    def of(
        cls, entry: Entry, options: LoadOptions, defaults: ReplyOptions | None = None, **modes: bool
    ) -> "Model":
        """With the entry's own files and defaults, where the caller's leave room for them."""
        added, modelfile = prepared(entry, vars(options))
        own = own_options(entry.name, modelfile).given()
        if options.seed not in (None, -1, 0xFFFFFFFF):
            own.pop("seed", None)
        if options.last_n_tokens_size is None:
            added["last_n_tokens_size"] = own.get("repeat_last_n")
        own.pop("repeat_last_n", None)
        defaults = ReplyOptions(**own | (defaults.given() if defaults else {}))
        model = cls(entry.path, replace(options, **added), defaults, **modes)
        model.modelfile = modelfile
        return model

    def close(self) -> None:
        super().close()
        if self.draft:
            self.draft.close()

    def reply(
        self,
        request: CompletionRequest | ChatRequest,
        settings: CallSettings | None = None,
        progress: Progress | None = None,
    ) -> ReplyCall:
        """With `progress`, it carries on a reply that another process began."""
        settings, progress = settings or self.settings, progress or Progress()
        if isinstance(request, CompletionRequest):
            return replies.completion_call(self, settings, request, progress)
        try:
            return replies.chat_call(self, settings, request, progress)
        except ContextOverflowError as error:
            if not request.truncate:
                error.args = (f"{error}{request.overflow_advice}",)
                raise
        return self._shortened_chat(request, settings, progress)

    def embed(self, request: EmbedRequest, settings: CallSettings | None = None) -> Call:
        return embedding_call(self, settings or self.settings, request)

    def rank(self, request: RankRequest) -> Call:
        return ranking_call(self, request)

    def score(self, request: ScoreRequest, settings: CallSettings | None = None) -> Call:
        return ScoreCall(self, settings or self.settings, request)

    def prompt_length(
        self, request: CompletionRequest | ChatRequest, settings: CallSettings | None = None
    ) -> int:
        """In tokens. A prompt far beyond the context raises instead."""
        settings = settings or self.settings
        if isinstance(request, ChatRequest):
            return len(replies.chat_plan(self, settings, request).prompt)
        if request.pictures:
            return len(marked_prompt(self, settings, request)[0])
        if isinstance(prompt := request.prompt, str | bytes):
            return len(replies.text_prompt(self, settings, prompt))
        return len(prompt)

    def generate(
        self,
        tokens: Iterable[int],
        request: SamplingRequest,
        settings: CallSettings,
        *,
        appends: bool,
    ) -> TokenStream:
        """On the default sequence. With `appends`, `tokens` follow those that it holds."""
        prompt = self.tokenizer.checked(tokens)
        prompt, spans = (prompt, ()) if appends else self.runner.with_held_pictures(prompt)
        running = scheduler_request(self, settings, request, prompt, grammar_of(request))
        running.appends, running.spans = appends, spans
        return self.runner.stream_tokens(running, settings.drafter)

    def sample(self, request: SamplingRequest, settings: CallSettings, index: int | None) -> int:
        running = scheduler_request(self, settings, request, [], grammar_of(request))
        return self.runner.sample(running, index)

    def save_state(self) -> LlamaState:
        saved = self.runner.save()
        owner = self.adapters.identity(saved.adapters).digest()
        self._saved_with[owner] = saved.adapters
        return state_of(saved, owner, self.seeds.state)

    def load_state(self, state: LlamaState) -> None:
        """It must be of the adapters that are chosen, unless this model saved it."""
        adapters = self.scheduler.adapters
        if isinstance(state, LlamaState):
            known = self._saved_with.get(identity_of(state), adapters)
            adapters = known if self.adapters.holds(known) else adapters
        saved = sequence_of(state, self.adapters.identity(adapters), self.tokenizer, adapters)
        seeds = Seeds(state.seed)
        self.runner.restore(saved)
        self.seeds = seeds

    def _shortened_chat(
        self, request: ChatRequest, settings: CallSettings, progress: Progress
    ) -> ReplyCall:
        limit = self.context.context_length
        kept = without_old_turns(
            request.messages,
            lambda messages: self.prompt_length(replace(request, messages=messages), settings),
            _SHORTENED_SHARE * limit,
        )
        call = replies.chat_call(self, settings, replace(request, messages=kept), progress)
        _logger.warning(
            "A conversation exceeds the context of %d tokens, so its first %d turns are left out",
            limit,
            len(request.messages) - len(kept),
        )
        return call
