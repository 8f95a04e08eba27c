"""What all replies have in common, in llama-cpp-python's shapes, which are OpenAI's."""

import abc
import time
import uuid
from typing import Any

from surefoot.scheduler.reply_job import Piece, ReplyJob

Response = dict[str, Any]


class Responder(abc.ABC):
    """Shapes one job's reply: either `whole`, or `opening`, `chunks` for each piece, `closing`."""

    def __init__(self, job: ReplyJob, model: str, id_prefix: str) -> None:
        self._job = job
        self._model = model
        self._id = f"{id_prefix}-{uuid.uuid4()}"
        self._created = int(time.time())

    @abc.abstractmethod
    def whole(self) -> Response: ...

    @abc.abstractmethod
    def opening(self) -> list[Response]:
        """Once the prompt has been evaluated."""

    @abc.abstractmethod
    def chunks(self, piece: Piece) -> list[Response]: ...

    @abc.abstractmethod
    def closing(self) -> list[Response]: ...

    def _wrap(self, kind: str, **choice: object) -> Response:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self._model,
            "choices": [{"index": 0, "logprobs": None, "finish_reason": None, **choice}],
        }

    def _with_usage(self, response: Response) -> Response:
        request = self._job.request
        usage = {
            "prompt_tokens": len(request.prompt),
            "completion_tokens": len(request.delivered),
            "total_tokens": request.length,
        }
        return response | {"usage": usage}
