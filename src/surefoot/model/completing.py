"""The body of `create_completion`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from surefoot.errors import InvalidArgumentError, UnsupportedFeatureError
from surefoot.model import arguments
from surefoot.model.calls import JobCall
from surefoot.scheduler.logprobs import ScoredToken
from surefoot.scheduler.reply_job import Piece, ReplyJob
from surefoot.shapes.responses import Responder, Response
from surefoot.text.infill import Infill
from surefoot.text.reply import ReplyText
from surefoot.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from surefoot.llama import Llama

_KIND = "text_completion"


def prepare(llm: "Llama", options: Mapping[str, Any]) -> JobCall:
    tokenizer, prompt = llm._model.tokenizer, options["prompt"]
    if not isinstance(prompt, str | bytes):
        prompt = tokenizer.checked(prompt)
    if infill := _infill(llm, options["suffix"]):
        tokens = infill.prompt(
            prompt, options["suffix"], suffix_first=llm.spm_infill, limit=llm.n_ctx()
        )
    else:
        tokens = prompt if isinstance(prompt, list) else llm._tokenize_prompt(prompt, llm.n_ctx())
    request = llm._request(tokens, options)
    if infill:
        request.end_tokens = infill.end_tokens
    if options["logprobs"] is not None:
        request.top_logprobs = arguments.whole_number("logprobs", options["logprobs"], 0)
        request.scores_prompt = bool(options["echo"])

    job = llm._reply_job(request)
    model = options["model"] or llm.model_path
    responder = _CompletionResponder(job, model, tokenizer, prompt, echo=bool(options["echo"]))
    return llm._call(job, responder, stream=bool(options["stream"]))


def prompt_length(llm: "Llama", prompt: str) -> int:
    return len(llm._tokenize_prompt(prompt))


def require_generation(llm: "Llama") -> None:
    """Raises now what a completion on an encoder would."""
    llm._runner.require_generation()


def _infill(llm: "Llama", suffix: object) -> Infill | None:
    if not isinstance(suffix, str | None):
        raise InvalidArgumentError(f"suffix must be a string, not {suffix!r}")
    try:
        return None if suffix is None else Infill(llm._model.metadata, llm._model.tokenizer)
    except UnsupportedFeatureError:
        if suffix:
            raise
        return None


class _CompletionResponder(Responder):
    def __init__(
        self,
        job: ReplyJob,
        model: str,
        tokenizer: Tokenizer,
        prompt: str | bytes | list[int],
        *,
        echo: bool,
    ) -> None:
        super().__init__(job, model, "cmpl")
        self._tokenizer = tokenizer
        self._echo = echo
        self._is_scored = job.request.top_logprobs is not None
        self._prompt_is_text = not isinstance(prompt, list)
        if isinstance(prompt, list):
            prompt = tokenizer.detokenize(prompt) if echo or self._is_scored else ""
        self._prompt = prompt if isinstance(prompt, str) else prompt.decode(errors="ignore")

    def whole(self) -> Response:
        piece = self._job.read_rest()
        text, logprobs = piece.text, self._logprobs(piece)
        if self._echo:
            text = self._prompt + text
            if logprobs and (before := self._prompt_logprobs()):
                logprobs = {name: before[name] + values for name, values in logprobs.items()}
        reason = self._job.finish_reason
        return self._with_usage(
            self._wrap(_KIND, text=text, logprobs=logprobs, finish_reason=reason)
        )

    def opening(self) -> list[Response]:
        if not self._echo or not self._prompt:
            return []
        return [self._wrap(_KIND, text=self._prompt, logprobs=self._prompt_logprobs())]

    def chunks(self, piece: Piece) -> list[Response]:
        return [self._wrap(_KIND, text=piece.text, logprobs=self._logprobs(piece))]

    def closing(self) -> list[Response]:
        rest = self._job.read_rest()  # Tokens that have no text of their own.
        last = self._wrap(_KIND, text="", finish_reason=self._job.finish_reason)
        return [*self.chunks(rest), last] if rest.scored else [last]

    def _logprobs(self, piece: Piece) -> dict[str, list[Any]] | None:
        if not self._is_scored:
            return None
        return self._table(piece.scored, [len(self._prompt) + start for start in piece.starts])

    def _prompt_logprobs(self) -> dict[str, list[Any]] | None:
        """A BOS is left out, and the first token has no score, as in OpenAI's."""
        if not self._is_scored:
            return None
        request = self._job.request
        scored = [ScoredToken(request.prompt[0], 0, ()), *request.scored_prompt]
        if self._tokenizer.adds_bos and request.prompt[0] == self._tokenizer.bos:
            del scored[0]
        spelled = ReplyText()
        for each in scored:
            spelled.push(self._tokenizer.piece(each.token, special=self._prompt_is_text))
        # Tokenizing may have put a space in front, or taken a BOS from there.
        text = "".join(spelled.chunks)
        is_aligned = text.endswith(self._prompt) or self._prompt.endswith(text)
        shift = len(self._prompt) - len(text) if is_aligned else 0
        starts = [min(max(start + shift, 0), len(self._prompt)) for start in spelled.token_starts]
        table = self._table(scored, starts)
        if scored:
            table["token_logprobs"][0] = table["top_logprobs"][0] = None
        return table

    def _table(self, scored: list[ScoredToken], offsets: list[int]) -> dict[str, list[Any]]:
        return {
            "tokens": [self._text(each.token) for each in scored],
            "text_offset": offsets,
            "token_logprobs": [each.logprob for each in scored],
            "top_logprobs": list(map(self._alternatives, scored)),
        }

    def _alternatives(self, scored: ScoredToken) -> dict[str, float]:
        """The chosen token is always among them. Of others with one text, the likeliest stays."""
        alternatives: dict[str, float] = {}
        for token, logprob in scored.top:
            alternatives.setdefault(self._text(token), logprob)
        return alternatives | {self._text(scored.token): scored.logprob}

    def _text(self, token: int) -> str:
        return self._tokenizer.piece(token).decode(errors="ignore")
