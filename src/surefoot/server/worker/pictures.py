"""Reads a request's pictures, and holds it back while those of others fill too much memory."""

import time
from collections.abc import Sequence
from typing import Any

from surefoot.grammar.abandonment import stop_if_abandoned
from surefoot.model.model import Model
from surefoot.model.requests import ChatRequest
from surefoot.server.log import logger
from surefoot.server.pictures import chat_of, is_picture, parts_of, places_in
from surefoot.server.tasks import Task
from surefoot.server.worker.activities import Activity
from surefoot.vision.limits import check_count
from surefoot.vision.pictures import Picture, inline_picture, naming
from surefoot.vision.spans import Tile

UNSEEN = "[The tool gave an image here. You cannot see images, so do not guess what it shows.]"

# A reply keeps its pictures' pixels, to be evaluated again, and a small file can become megabytes.
MOST_PIXEL_BYTES = 512 << 20
_POLL_SECONDS = 0.02


class Intake:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._tiles: dict[int, set[Tile]] = {}  # Of each task that has been prepared.

    def admit(self, tasks: Sequence[Task]) -> None:
        """Changes the messages in place, so that all of a request's choices share the result."""
        can_see = self._model.can_see
        for task in tasks:
            if not can_see:
                _excuse_tools_pictures(task)
            _read(task, checks_headers=can_see)
        if can_see:
            self._model.sight.layout()  # It may download or convert the projector.
        while sum(tile.pixels.nbytes for tile in self._held()) > MOST_PIXEL_BYTES:
            stop_if_abandoned()
            time.sleep(_POLL_SECONDS)

    def hold(self, activity: Activity) -> Activity:
        if activity.spans:
            self._tiles[activity.id] = {span.tile for span in activity.spans}
        return activity

    def release(self, activity: Activity) -> None:
        self._tiles.pop(activity.id, None)

    def _held(self) -> set[Tile]:
        return set().union(*self._tiles.copy().values())


def _read(task: Task, *, checks_headers: bool) -> None:
    may_shorten = isinstance(task, ChatRequest) and task.truncate
    for number, place in enumerate(places_in(task), 1):
        if not may_shorten:
            check_count(number)
        if not isinstance(place.source, Picture):
            with naming(number):
                place.holder[place.key] = picture = inline_picture(place.source)
                if checks_headers:  # Then a damaged one waits for no download.
                    picture.open()


def _excuse_tools_pictures(task: Task) -> None:
    """An agent cannot take a result back, so an error would end its session for good."""
    count = 0
    for message in chat.messages if (chat := chat_of(task)) else ():
        if message.get("role") in ("tool", "function") and isinstance(message, dict):
            count += _replace_pictures(message)
    if count:
        logger.info("The model cannot see, and was told so of %d pictures from tools", count)


def _replace_pictures(result: dict[str, Any]) -> int:
    parts = parts_of(result.get("content"))
    if isinstance(result.get("images"), list):
        parts = [{"type": "image_url"} for _ in result.pop("images")] + parts
    if count := sum(map(is_picture, parts)):
        note = {"type": "text", "text": UNSEEN}
        result["content"] = [note if is_picture(part) else part for part in parts]
    return count
