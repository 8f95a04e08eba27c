"""The worker's end of its pipes."""

import os
import pickle
import queue
import threading

from surefoot.server.worker.messages import GREETING, HEADER, Ask, Grant, framed


class Channel:
    """Ends the process when the server closes the pipes, as it does however it dies."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[object] = queue.SimpleQueue()  # Orders, and threads' news.
        self._grants: queue.SimpleQueue[Grant] = queue.SimpleQueue()
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # What a library prints must not be taken for a message.
        self._write([GREETING])
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: object) -> None:
        self._write(framed(message))

    def ask(self, message: Ask) -> bool:
        self.send(message)
        return self._grants.get().is_granted

    def _write(self, pieces: list[bytes]) -> None:
        try:
            self._output.writelines(pieces)
            self._output.flush()
        except OSError:
            os._exit(0)

    def _listen(self) -> None:
        try:
            while True:
                (size,) = HEADER.unpack(self._input.read(HEADER.size))
                if isinstance(order := pickle.loads(self._input.read(size)), Grant):
                    self._grants.put(order)
                else:
                    self.inbox.put(order)
                del order  # It may be a request's pictures, and the next may be long in coming.
        finally:
            os._exit(0)  # At once, whatever the engine is doing.
