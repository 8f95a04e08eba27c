"""What a model sees with. Nothing is looked for, fetched or loaded until a picture needs it."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from surefoot import errors
from surefoot.model.options.load import LoadOptions
from surefoot.native.context import Context
from surefoot.native.model_file import ModelFile
from surefoot.scheduler.encoder import OpenTower
from surefoot.state.digests import HeldFile
from surefoot.store.opening import open_companion
from surefoot.store.projectors import Blind, Projector, find_projector
from surefoot.text.tokenizer import Tokenizer
from surefoot.util.interrupts import reraise_interrupt, suppress
from surefoot.vision.layouts import Layout

if TYPE_CHECKING:
    from surefoot.native.tower import Tower

_SWITCHED_OFF = Blind("it was loaded with vision=False (--no-mmproj). Leave that out")
# Of a tower in the model's own file. States name that file already, and it is slow to hash.
_OWN_IDENTITY = bytes(32)

_Stamp = tuple[int, ...] | None


@dataclass
class _Opened:
    """One projector. Its weights are loaded by the encoder."""

    tower: "Tower"
    name: str
    file: HeldFile | None  # None if it is the model's own.
    weight_bytes: int
    offloads: bool
    files: ExitStack
    identity: bytes | None = None
    layout: Layout | None = None


class Sight:
    """One can be shared between threads."""

    def __init__(self, path: Path, options: LoadOptions) -> None:
        """A projector that `options` name is checked now, before the model's slow load."""
        self._path, self._stamp, self._options = path, _stamp_of(path), options
        self._found: Projector | Blind | None = None if options.vision else _SWITCHED_OFF
        self._current: _Opened | None = None
        # By their files. Replies and states may still need one that a handler has replaced.
        self._opened: dict[_Stamp, _Opened] = {}
        self._locks: dict[int, threading.RLock] = {}  # By process, since a fork can strand one.
        self._is_closed = False
        if options.mmproj:
            self.use(options.mmproj, offloads=True)

    def attach(self, context: Context, tokenizer: Tokenizer) -> None:
        """Once the model is loaded."""
        self._context, self._tokenizer = context, tokenizer

    @property
    def can_see(self) -> bool:
        return isinstance(self._found or self._search(), Projector)

    def weight_bytes(self) -> int:
        """What the tower would take on the CPU. It fetches nothing."""
        if opened := self._current:
            return opened.weight_bytes
        if isinstance(found := self._found or self._search(), Blind):
            return 0
        if found.here:  # It may be the model's own file, so its size says little.
            with self._lock(), suppress(errors.ModelError):
                return self._open(found).weight_bytes
        return found.size

    def use(self, given: str, *, offloads: bool) -> None:
        """That projector serves the pictures of later requests."""
        if not self._options.vision:
            return
        with self._lock():
            if (opened := self._opened.get(_stamp_of(Path(given)))) is None:
                with self._model_file() as model:
                    found = find_projector(self._path, model, given)
                if isinstance(found, Blind):
                    self._found, self._current = found, None
                    return
                opened = self._open(found)
            else:
                found = Projector.at(Path(given))
            opened.offloads = offloads and self._options.mmproj_offload
            self._found, self._current = found, opened

    def layout(self) -> Layout:
        """The first call may download, convert and hash the projector, but holds no reply up."""
        with self._lock():
            opened = self._current or self._open_own()
            if opened.layout is None:
                tower, context, options = opened.tower, self._context, self._options
                opened.identity = _identity_of(opened)
                opened.layout = Layout(
                    tower,
                    opened.identity,
                    self._tokenizer,
                    min_tokens=options.image_min_tokens,
                    max_tokens=options.image_max_tokens,
                    longest_span=context.longest_span,
                    context_length=context.context_length,
                )
            return opened.layout

    def tower_of(self, identity: bytes) -> OpenTower:
        """For the encoder."""
        if (opened := self._known(identity)) is None:
            self.layout()  # The pictures are a saved state's.
            opened = self._known(identity)
        if opened is None:
            raise errors.SavedStateError(
                "The state's pictures must be encoded again, but it was saved with another "
                "projector: load the model with that one, or send the conversation again"
            )
        return OpenTower(opened.tower, opened.name, opened.offloads)

    def close(self) -> None:
        """Only between steps."""
        self._is_closed = True
        opened, self._opened, self._current = self._opened, {}, None
        for each in opened.copy().values():
            each.files.close()

    def _search(self) -> Projector | Blind:
        try:
            with self._model_file() as model:
                found = find_projector(self._path, model)
        except errors.ModelError as error:
            reraise_interrupt()
            found = Blind(str(error))
        if not isinstance(self._found, Projector):  # A handler may have named one meanwhile.
            self._found = found
        return self._found

    def _open_own(self) -> _Opened:
        found = self._found
        # The user may have followed the last refusal's advice, and put the file in place.
        if found is None or (isinstance(found, Blind) and self._may_search):
            found = self._search()
        if isinstance(found, Blind):
            raise errors.UnsupportedFeatureError(f"The model cannot see: {found.reason}")
        self._current = opened = self._open(found)
        return opened

    @property
    def _may_search(self) -> bool:
        return self._options.vision and not self._options.mmproj

    def _open(self, projector: Projector) -> _Opened:
        from surefoot.native.tower import Tower

        path = projector.path()
        if opened := self._opened.get(stamp := _stamp_of(path)):
            return opened
        with ExitStack() as files:
            file = files.enter_context(open_companion(path))
            assert file
            with self._model_file() as model:
                tower = Tower(file, model)
            files.callback(tower.close)
            held = None if stamp == self._stamp else HeldFile(path)
            size, offloads = tower.weight_bytes(), self._options.mmproj_offload
            opened = _Opened(tower, projector.name, held, size, offloads, files.pop_all())
        self._opened[stamp] = opened
        return opened

    def _known(self, identity: bytes) -> _Opened | None:
        return next((o for o in self._opened.copy().values() if o.identity == identity), None)

    def _lock(self) -> threading.RLock:
        if self._is_closed:
            raise errors.StateError("The model is closed")
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @contextmanager
    def _model_file(self) -> Iterator[ModelFile]:
        """Keeping it open would keep the user from replacing it."""
        if _stamp_of(self._path) != self._stamp:
            raise errors.ModelFileError(
                f"{self._path} has changed or gone since it was loaded, so no projector is known "
                "to be its own: load the model again"
            )
        with open_companion(self._path) as file:
            assert file
            yield file


def _identity_of(opened: _Opened) -> bytes:
    if (identity := opened.file.sha256() if opened.file else _OWN_IDENTITY) is None:
        raise errors.ModelFileError(
            f"The projector {opened.name} has changed since it was opened: load the model again"
        )
    return identity


def _stamp_of(path: Path) -> _Stamp:
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return None
