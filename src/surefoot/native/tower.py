"""A vision tower, which turns pixels into embeddings that a model takes in place of tokens."""

from ctypes import POINTER, c_int32, c_uint8

import numpy as np
from numpy.typing import NDArray

from surefoot.errors import InvalidArgumentError, ProjectorMismatchError
from surefoot.native import abi
from surefoot.native.context import Context
from surefoot.native.handles import Floats, Handle, float_buffer
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile

_NO_GPU = -1


def has_tower(file: ModelFile) -> bool:
    """Whether it is an mmproj that can see, or a model with its tower inside."""
    engine().sf_model_has_tower(file.handle.pointer, found := c_int32())
    return bool(found.value)


class Tower:
    """Serves one call at a time. `sf_tower_info` explains its attributes."""

    def __init__(self, file: ModelFile, model: ModelFile) -> None:
        """Loads no matrix. A damaged or unknown tower, or another model's, is a ModelError."""
        self._handle = Handle(engine().sf_tower_free)
        handles = file.handle.pointer, model.handle.pointer, self._handle.pointer
        try:
            engine().sf_tower_create(*handles)
        except InvalidArgumentError as error:
            raise ProjectorMismatchError(str(error)) from None
        self.file = file
        info = self._info()
        self.kind = str(info.kind)
        self.cell: int = info.cell
        self.side: int = info.side
        self.longest_edge: int = info.longest_edge
        self.mean: tuple[float, float, float] = (info.mean[0], info.mean[1], info.mean[2])
        self.row_floats: int = info.row_floats
        self.is_two_way = bool(info.is_two_way)
        self.is_loaded = False
        self._params = abi.TowerParams()  # It keeps the cancel flag alive.
        self._embeddings = self._no_embeddings = np.empty((0, self.row_floats), np.float32)
        self._read_place()

    def close(self) -> None:
        self.is_loaded = False
        self._handle.close()

    def load(self, context: Context, *, on_cpu: bool = False) -> None:
        """Beside the context's last layers, if that GPU has room. `Context.cancel` ends this
        and `advance`."""
        kind, _, ordinal = context.placement()[-1].device.partition(":")
        gpu = _NO_GPU if on_cpu or kind == "cpu" else int(ordinal)
        self.is_loaded = False
        self._params = abi.TowerParams(context.threads, gpu, context.cancel_flag)
        engine().sf_tower_load(self._handle.pointer, self._params)
        self._read_place()
        self.is_loaded = True

    def unload(self) -> None:
        engine().sf_tower_unload(self._handle.pointer)
        self._read_place()

    def begin(self, pixels: NDArray[np.uint8]) -> None:
        """Starts on [height][width][red, green, blue], in place of any unfinished image."""
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
            raise InvalidArgumentError("A tower takes three bytes for each pixel")
        height, width, _ = pixels.shape
        data = np.ascontiguousarray(pixels).ctypes.data_as(POINTER(c_uint8))
        try:
            engine().sf_tower_begin(self._handle.pointer, data, width, height)
        finally:
            self._read_place()
        self._embeddings = np.empty((height * width // self.cell**2, self.row_floats), np.float32)

    def advance(self) -> Floats | None:
        """Does a layer's work, and at last gives a row for each cell. A failure ends the image."""
        embeddings, is_done = self._embeddings, c_int32()
        try:
            engine().sf_tower_advance(
                self._handle.pointer, float_buffer(embeddings), embeddings.size, is_done
            )
        finally:
            self._read_place()
        if not is_done:
            return None
        self._embeddings = self._no_embeddings
        return embeddings

    def weight_bytes(self) -> int:
        """Of the host's memory: what it holds, or would on the CPU. Any thread may ask."""
        return self._host_bytes

    def _read_place(self) -> None:
        info = self._info()
        self.is_loaded &= bool(info.is_loaded)
        self.is_on_gpu = bool(info.is_on_gpu)
        self.notice = str(info.notice)
        self._host_bytes: int = info.host_bytes

    def _info(self) -> abi.TowerInfo:
        engine().sf_tower_get_info(self._handle.pointer, info := abi.TowerInfo())
        return info
