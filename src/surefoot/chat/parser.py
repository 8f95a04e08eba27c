"""Takes a reply apart as it comes."""

from surefoot.chat.deltas import Content, Delta


class ReplyParser:
    def feed(self, text: str) -> list[Delta]:
        return [Content(text)] if text else []

    def finish(self) -> list[Delta]:
        return []
