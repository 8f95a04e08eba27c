"""A model loaded onto its devices, and the sequences that run on it."""

from collections.abc import Callable, Collection, Sequence
from ctypes import Array, c_float, c_int32, c_int64, create_string_buffer, pointer
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from surefoot.errors import InvalidArgumentError
from surefoot.native import abi
from surefoot.native.handles import Floats, Handle, float_buffer
from surefoot.native.library import engine
from surefoot.native.model_file import ModelFile
from surefoot.native.moments import Moments
from surefoot.native.placement import DevicePlacement, Placement
from surefoot.native.ptx_notice import announcing_compilation
from surefoot.util.interrupts import suppress

Attention = abi.Attention
Cache = abi.Cache
Device = abi.Device
Output = abi.Output
Rope = abi.Rope
Weights = abi.Weights

# An enum's members are slow to look up.
_LOGITS, _HIDDEN, _CANDIDATES = Output.LOGITS, Output.HIDDEN, Output.CANDIDATES
_NO_SEQUENCE = -1

# Sequence, token, position, output, and perhaps segment.
Row = tuple[int, int, int, Output] | tuple[int, int, int, Output, int]

# The id and the scale of each adapter to apply, by rising id.
AdapterSet = tuple[tuple[int, float], ...]

# The likeliest tokens of some rows, one row after another.
Candidates: TypeAlias = "Array[abi.Candidate]"


class Outputs(NamedTuple):
    """One row for each row of the batch that asked for that kind, in order."""

    logits: Floats
    hidden: Floats
    candidates: "Candidates | None"


class ImageRows(NamedTuple):
    """A grid of embeddings that takes the place of some rows' tokens; see `sf_image`."""

    sequence: int
    position: int
    rows: int
    columns: int
    embeddings: Floats
    first: int = 0  # Which of the grid's is the first of `embeddings`.

    def image(self) -> abi.Image:
        """It keeps the embeddings alive."""
        values = np.require(self.embeddings, np.float32, ["C", "W"])
        count, floats = values.shape
        return abi.Image(*self[:4], floats, float_buffer(values), self.first, count)


class KeptLogits(NamedTuple):
    """Those of a row that gave only candidates. They stay on the GPU until the next `decode`."""

    candidates: Candidates
    row: int


@dataclass(frozen=True)
class ContextSettings:
    """Zero selects each default; see `sf_context_params`."""

    context_length: int = 0
    threads: int = 0
    weights: Weights = Weights.AUTO
    cache_bytes: int = 0
    rope_freq_base: float = 0.0
    rope_freq_scale: float = 0.0
    attention: Attention = Attention.MODEL
    device: Device = Device.AUTO
    gpu_layers: int = 0
    main_gpu: int = 0
    single_gpu: bool = False
    tensor_split: tuple[float, ...] = ()
    cpu_expert_layers: int = 0
    key_format: Cache = Cache.F16
    value_format: Cache = Cache.F16
    keeps_whole_windows: bool = False
    rope_scaling: Rope = Rope.MODEL
    yarn_ext_factor: float | None = None
    yarn_attn_factor: float = 0.0
    yarn_beta_fast: float = 0.0
    yarn_beta_slow: float = 0.0
    yarn_original_context: int = 0
    adapter_scale: float = 1.0
    adapter: ModelFile | None = None  # Must stay open for as long as the settings are used.
    predicts: bool = False
    predictor: ModelFile | None = None  # So must this.
    longest_span: int = 0

    def params(self) -> abi.ContextParams:
        shares = (c_float * len(self.tensor_split))(*self.tensor_split)
        converted = {
            "tensor_split": shares,
            "tensor_split_count": len(shares),
            "has_yarn_ext_factor": self.yarn_ext_factor is not None,
            "yarn_ext_factor": self.yarn_ext_factor or 0.0,
            "adapter": None if self.adapter is None else self.adapter.handle.pointer,
            "predictor": None if self.predictor is None else self.predictor.handle.pointer,
        }
        return abi.ContextParams(**vars(self) | converted)


class Context:
    """Serves one call at a time, apart from `cancel`."""

    def __init__(self, file: ModelFile, settings: ContextSettings) -> None:
        self._handle = Handle(engine().sf_context_free)
        with announcing_compilation(settings.device):
            engine().sf_context_create(file.handle.pointer, settings.params(), self._handle.pointer)
        # The engine writes each new id straight into its entry, so no interrupt can lose one.
        self._sequences: list[c_int64] = []
        self.cancel_flag = pointer(c_int32())
        info = self._info()
        self.context_length: int = info.context_length
        self.trained_context_length: int = info.trained_context_length
        self.vocab_size: int = info.vocab_size
        self.width: int = info.width
        self.is_causal = bool(info.is_causal)
        self.has_logits = bool(info.has_logits)
        self.is_recurrent = bool(info.is_recurrent)
        self.frees_windows = bool(info.frees_windows)
        self.threads: int = info.threads
        self.candidate_count: int = info.candidate_count  # Of a row. 0 if it must ask for logits.
        self.has_predictor = bool(info.has_predictor)
        self.longest_span: int = info.longest_span  # 0 unless an image's rows see each other.
        self._last_candidates: Candidates | None = None
        # None while the engine's are not known.
        self._adapters: AdapterSet | None = None if settings.adapter else ()
        self._no_outputs = [
            np.empty((0, size), np.float32) for size in (self.vocab_size, self.width)
        ]

    def close(self) -> None:
        self._handle.close()

    def move(self, settings: ContextSettings) -> None:
        """Places the model anew, and empties every sequence. A failure changes nothing."""
        self.candidate_count = 0  # Right on any device, if an interrupt leaves it so.
        try:
            engine().sf_context_move(self._handle.pointer, settings.params())
        finally:
            info = self._info()
            self.candidate_count = info.candidate_count
            self.has_predictor = bool(info.has_predictor)

    def add_adapter(self, file: ModelFile) -> int:
        engine().sf_adapter_add(self._handle.pointer, file.handle.pointer, id := c_int32())
        return id.value

    def remove_adapter(self, id: int) -> None:
        self._adapters = None
        engine().sf_adapter_remove(self._handle.pointer, id)

    def use_adapters(self, adapters: AdapterSet) -> None:
        """For the calls that follow."""
        if adapters == self._adapters:
            return
        ids = (c_int32 * len(adapters))(*(id for id, _ in adapters))
        scales = (c_float * len(adapters))(*(scale for _, scale in adapters))
        self._adapters = None
        engine().sf_adapters_use(self._handle.pointer, ids, scales, len(adapters))
        self._adapters = adapters

    def notice(self) -> str:
        """Why the model is not where it was wanted, if it is not."""
        return str(self._info().notice)

    def gpu_layers(self) -> int:
        return sum(len(device.layers) for device in self.placement() if device.device != "cpu")

    def cancel(self) -> None:
        """Ends the `decode` in progress on any thread, and fails every one until `resume`."""
        self.cancel_flag[0] = 1

    def resume(self) -> None:
        self.cancel_flag[0] = 0

    def cached_positions(self) -> int:
        """Of all sequences, in whole pages."""
        return int(self._info().cache_positions_used)

    def call_sizes(self) -> tuple[int, int]:
        """For long prompts: the fewest rows that suit a call, and a number to divide them."""
        info = self._info()
        return info.fewest_prompt_rows, info.row_multiple

    def placement(self) -> Placement:
        info = self._info()
        *others, last = map(self._device, range(info.device_count))
        return Placement([*others, replace(last, has_predictor=bool(info.has_predictor))])

    def create_sequence(self) -> int:
        return self._new_sequence(engine().sf_sequence_create)

    def fork_sequence(self, source: int) -> int:
        return self._new_sequence(engine().sf_sequence_fork, source)

    def free_sequence(self, sequence: int) -> None:
        # The garbage collector can free the context before a stream that still runs on it.
        if self._handle.close.alive:
            engine().sf_sequence_free(self._handle.pointer, sequence)
        self._sequences = [each for each in self._sequences if each.value != sequence]

    def free_sequences_but(self, kept: Collection[int]) -> None:
        for each in self._sequences:
            if each.value not in kept:
                with suppress(InvalidArgumentError):  # It was never made, or is freed already.
                    self.free_sequence(each.value)
                self._sequences = [other for other in self._sequences if other is not each]

    def sequence_length(self, sequence: int) -> int:
        engine().sf_sequence_length(self._handle.pointer, sequence, length := c_int32())
        return length.value

    def truncate_sequence(self, sequence: int, length: int) -> int:
        """Returns the length really kept, which can be less."""
        engine().sf_sequence_truncate(self._handle.pointer, sequence, length, kept := c_int32())
        return kept.value

    def sequence_reach(self, sequence: int, length: int) -> int:
        """What `truncate_sequence` would keep."""
        engine().sf_sequence_reach(self._handle.pointer, sequence, length, kept := c_int32())
        return kept.value

    def checkpoint_sequence(self, sequence: int) -> None:
        engine().sf_sequence_checkpoint(self._handle.pointer, sequence)

    def mark_sequence(self, sequence: int) -> None:
        engine().sf_sequence_mark(self._handle.pointer, sequence)

    def export_sequence(self, sequence: int) -> bytes:
        engine().sf_sequence_export(self._handle.pointer, sequence, None, 0, size := c_int64())
        state = create_string_buffer(size.value)
        engine().sf_sequence_export(self._handle.pointer, sequence, state, size.value, size)
        return state.raw

    def import_sequence(self, state: bytes) -> int:
        return self._new_sequence(engine().sf_sequence_import, state, len(state))

    def decode(
        self, rows: Sequence[Row], images: Sequence[ImageRows] = (), moments: Moments | None = None
    ) -> Outputs:
        kinds = [row[3] for row in rows]
        batch = abi.Batch((abi.Row * len(rows))(*rows), len(rows))  # type: ignore[misc]  # ctypes takes tuples too.
        batch.cancel = self.cancel_flag
        if images:
            batch.images = (abi.Image * len(images))(*(each.image() for each in images))
            batch.image_count = len(images)
        logits, hidden = self._no_outputs
        if count := kinds.count(_LOGITS):
            logits = np.empty((count, self.vocab_size), np.float32)
            batch.logits, batch.logits_capacity = float_buffer(logits), logits.size
        if count := kinds.count(_HIDDEN):
            hidden = np.empty((count, self.width), np.float32)
            batch.hidden, batch.hidden_capacity = float_buffer(hidden), hidden.size
        candidates = None
        if count := kinds.count(_CANDIDATES):
            candidates = (abi.Candidate * (count * self.candidate_count))()
            batch.candidates, batch.candidates_capacity = candidates, len(candidates)
        self._last_candidates = candidates
        if moments is None:
            engine().sf_decode(self._handle.pointer, batch)
        else:
            engine().sf_moments_add(moments.handle.pointer, self._handle.pointer, batch)
        return Outputs(logits, hidden, candidates)

    def fetch_logits(self, kept: KeptLogits) -> Floats | None:
        """None if the GPU no longer has them."""
        if kept.candidates is not self._last_candidates:
            return None
        logits, is_kept = np.empty(self.vocab_size, np.float32), c_int32()
        engine().sf_decode_kept_logits(
            self._handle.pointer, kept.row, float_buffer(logits), logits.size, is_kept
        )
        return logits if is_kept else None

    def predict(self, sequence: int, tokens: list[int], count: int) -> list[abi.Candidate]:
        """Up to `count` guesses at what follows the sequence and then `tokens`."""
        given, guesses = (c_int32 * len(tokens))(*tokens), (abi.Candidate * count)()
        engine().sf_sequence_predict(
            self._handle.pointer, sequence, given, len(given), guesses, count, made := c_int64()
        )
        return guesses[: made.value]

    def _new_sequence(self, make: Callable[..., None], *arguments: object) -> int:
        self._sequences.append(sequence := c_int64(_NO_SEQUENCE))
        make(self._handle.pointer, *arguments, sequence)
        return sequence.value

    def _info(self) -> abi.ContextInfo:
        engine().sf_context_get_info(self._handle.pointer, info := abi.ContextInfo())
        return info

    def _device(self, index: int) -> DevicePlacement:
        engine().sf_context_get_device(self._handle.pointer, index, info := abi.DeviceInfo())
        end = info.first_layer + info.layer_count
        return DevicePlacement(
            device=str(info.name),
            kernels=str(info.kernels),
            layers=range(info.first_layer, end),
            weight_bytes=info.weight_bytes,
            mapped_bytes=info.mapped_bytes,
            cache_bytes=info.cache_bytes,
            scratch_bytes=info.scratch_bytes,
            expert_layers=range(end, end + info.guest_layer_count),
        )
