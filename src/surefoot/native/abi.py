"""The engine's C headers in ctypes. A test holds every line of this against them."""

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_uint8,
    c_uint64,
    c_void_p,
    string_at,
)
from enum import IntEnum
from typing import Any

ABI_VERSION = 5


class Status(IntEnum):
    OK = 0
    ERROR_ARGUMENT = 1
    ERROR_NOT_FOUND = 2
    ERROR_BAD_FILE = 3
    ERROR_UNSUPPORTED = 4
    ERROR_OUT_OF_MEMORY = 5
    ERROR_CONTEXT_OVERFLOW = 6
    ERROR_CACHE_FULL = 7
    ERROR_NUMERIC = 8
    ERROR_CANCELLED = 9
    ERROR_BUSY = 10
    ERROR_INTERNAL = 11
    ERROR_DEVICE = 12
    ERROR_DEVICE_LOST = 13


class Value(IntEnum):
    SIGNED = 0
    UNSIGNED = 1
    BOOL = 2
    REAL = 3
    STRING = 4
    ARRAY = 5


class Token(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


class Weights(IntEnum):
    AUTO = 0
    COPY = 1
    MAPPED = 2
    DEFERRED = 3


class Device(IntEnum):
    AUTO = 0
    CPU = 1
    PREFER_GPU = 2
    REQUIRE_GPU = 3


class Attention(IntEnum):
    MODEL = 0
    CAUSAL = 1
    BOTH_WAYS = 2


class Rope(IntEnum):
    MODEL = 0
    NONE = 1
    LINEAR = 2
    YARN = 3
    LONGROPE = 4


class Cache(IntEnum):
    F16 = 0
    Q8_0 = 1


class Output(IntEnum):
    NONE = 0
    LOGITS = 1
    HIDDEN = 2
    CANDIDATES = 3


class Text(Structure):
    _fields_ = (("data", POINTER(c_char)), ("size", c_int64))

    def __bytes__(self) -> bytes:
        return string_at(self.data, self.size)

    def __str__(self) -> str:
        return bytes(self).decode(errors="replace")


class SystemInfo(Structure):
    _fields_ = (
        ("cpu_kernels", Text),
        ("usable_cores", c_int32),
        ("available_memory", c_int64),
        ("cpu_features", Text),
    )


class BuildInfo(Structure):
    _fields_ = (
        ("compiler", Text),
        ("target", Text),
        ("cuda_version", c_int32),
        ("cuda_architectures", Text),
    )


class DriverInfo(Structure):
    _fields_ = (("path", c_char * 4096), ("cuda_version", c_int32))


class GpuInfo(Structure):
    _fields_ = (("name", c_char * 256), ("architecture", c_int32), ("memory", c_int64))


class GpuHealth(Structure):
    _fields_ = (("free_memory", c_int64), ("uses_tensor_cores", c_int32), ("runs_ptx", c_int32))


class GpuBandwidth(Structure):
    _fields_ = (("memory", c_double), ("bus", c_double))


class ModelInfo(Structure):
    _fields_ = (
        ("gguf_version", c_int32),
        ("file_bytes", c_int64),
        ("metadata_count", c_int64),
        ("tensor_count", c_int64),
    )


class MetadataEntry(Structure):
    _fields_ = (
        ("key", Text),
        ("kind", c_int32),
        ("is_unread", c_int32),
        ("integer", c_int64),
        ("real", c_double),
        ("text", Text),
    )


class TensorInfo(Structure):
    _fields_ = (
        ("name", Text),
        ("format", Text),
        ("rank", c_int32),
        ("shape", c_int64 * 4),
        ("bytes", c_int64),
    )


class VocabInfo(Structure):
    _fields_ = (
        ("size", c_int32),
        ("types", POINTER(c_uint8)),
        ("pieces", Text),
        ("offsets", POINTER(c_int64)),
    )


class ContextParams(Structure):
    _fields_ = (
        ("context_length", c_int32),
        ("threads", c_int32),
        ("weights", c_int32),
        ("cache_bytes", c_int64),
        ("rope_freq_base", c_float),
        ("rope_freq_scale", c_float),
        ("attention", c_int32),
        ("device", c_int32),
        ("gpu_layers", c_int32),
        ("main_gpu", c_int32),
        ("single_gpu", c_int32),
        ("tensor_split_count", c_int32),
        ("tensor_split", POINTER(c_float)),
        ("cpu_expert_layers", c_int32),
        ("key_format", c_int32),
        ("value_format", c_int32),
        ("keeps_whole_windows", c_int32),
        ("rope_scaling", c_int32),
        ("has_yarn_ext_factor", c_int32),
        ("yarn_ext_factor", c_float),
        ("yarn_attn_factor", c_float),
        ("yarn_beta_fast", c_float),
        ("yarn_beta_slow", c_float),
        ("yarn_original_context", c_int32),
        ("adapter_scale", c_float),
        ("adapter", c_void_p),
        ("predicts", c_int32),
        ("predictor", c_void_p),
        ("longest_span", c_int32),
    )


class ContextInfo(Structure):
    _fields_ = (
        ("context_length", c_int32),
        ("trained_context_length", c_int32),
        ("vocab_size", c_int32),
        ("width", c_int32),
        ("is_causal", c_int32),
        ("has_logits", c_int32),
        ("is_recurrent", c_int32),
        ("frees_windows", c_int32),
        ("threads", c_int32),
        ("device_count", c_int32),
        ("fewest_prompt_rows", c_int32),
        ("row_multiple", c_int32),
        ("cache_positions", c_int64),
        ("cache_positions_used", c_int64),
        ("notice", Text),
        ("candidate_count", c_int32),
        ("has_predictor", c_int32),
        ("longest_span", c_int32),
    )


class DeviceInfo(Structure):
    _fields_ = (
        ("name", Text),
        ("kernels", Text),
        ("first_layer", c_int32),
        ("layer_count", c_int32),
        ("weight_bytes", c_int64),
        ("mapped_bytes", c_int64),
        ("cache_bytes", c_int64),
        ("scratch_bytes", c_int64),
        ("guest_layer_count", c_int32),
    )


class Forecast(Structure):
    _fields_ = (
        ("context_length", c_int32),
        ("trained_context_length", c_int32),
        ("affordable_length", c_int32),
        ("device_count", c_int32),
        ("notice", c_char * 4096),
    )


class DeviceForecast(Structure):
    _fields_ = (
        ("name", c_char * 32),
        ("first_layer", c_int32),
        ("layer_count", c_int32),
        ("free_bytes", c_int64),
        ("weight_bytes", c_int64),
        ("streamed_bytes", c_int64),
        ("buffer_bytes", c_int64),
        ("cache_bytes", c_int64),
        ("guest_layer_count", c_int32),
    )


class Candidate(Structure):
    _fields_ = (("logit", c_float), ("token", c_int32))


class Row(Structure):
    _fields_ = (
        ("sequence", c_int64),
        ("token", c_int32),
        ("position", c_int32),
        ("output", c_int32),
        ("segment", c_int32),
    )


class Image(Structure):
    _fields_ = (
        ("sequence", c_int64),
        ("position", c_int32),
        ("rows", c_int32),
        ("columns", c_int32),
        ("row_floats", c_int32),
        ("embeddings", POINTER(c_float)),
        ("first", c_int32),
        ("count", c_int32),
    )


class Batch(Structure):
    _fields_ = (
        ("rows", POINTER(Row)),
        ("row_count", c_int64),
        ("logits", POINTER(c_float)),
        ("logits_capacity", c_int64),
        ("hidden", POINTER(c_float)),
        ("hidden_capacity", c_int64),
        ("cancel", POINTER(c_int32)),
        ("candidates", POINTER(Candidate)),
        ("candidates_capacity", c_int64),
        ("images", POINTER(Image)),
        ("image_count", c_int64),
    )


class TowerInfo(Structure):
    _fields_ = (
        ("kind", Text),
        ("cell", c_int32),
        ("side", c_int32),
        ("longest_edge", c_int32),
        ("mean", c_float * 3),
        ("row_floats", c_int32),
        ("is_two_way", c_int32),
        ("is_loaded", c_int32),
        ("is_on_gpu", c_int32),
        ("host_bytes", c_int64),
        ("notice", Text),
    )


class TowerParams(Structure):
    _fields_ = (("threads", c_int32), ("gpu", c_int32), ("cancel", POINTER(c_int32)))


class Sampling(Structure):
    _fields_ = (
        ("temperature", c_float),
        ("top_k", c_int32),
        ("typical_p", c_float),
        ("top_p", c_float),
        ("min_p", c_float),
        ("repeat_penalty", c_float),
        ("frequency_penalty", c_float),
        ("presence_penalty", c_float),
        ("mirostat_mode", c_int32),
        ("mirostat_tau", c_float),
        ("mirostat_eta", c_float),
        ("seed", c_uint64),
    )


class Draw(Structure):
    _fields_ = (
        ("sampling", Sampling),
        ("index", c_uint64),
        ("recent", POINTER(c_int32)),
        ("recent_count", c_int64),
    )


class InputMoments(Structure):
    _fields_ = (
        ("squares", POINTER(c_float)),
        ("counts", POINTER(c_float)),
        ("products", POINTER(c_float)),
        ("span", c_int32),
    )


class QuantizerParams(Structure):
    _fields_ = (
        ("format", c_int32),
        ("threads", c_int32),
        ("columns", c_int64),
        ("rows", c_int64),
        ("matrices", c_int64),
        ("squares", POINTER(c_float)),
        ("products", POINTER(c_float)),
        ("span", c_int32),
        ("damping", c_float),
    )


class StatusCode(c_int32):
    """A return value that the loader checks."""


_Handle = c_void_p
_NewHandle = POINTER(c_void_p)
_Floats = POINTER(c_float)
_Int32s = POINTER(c_int32)
_Int64s = POINTER(c_int64)

# Each function's result type, then its parameters' types.
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "sf_abi_version": (c_int32,),
    "sf_last_error": (c_char_p,),
    "sf_system_get_info": (StatusCode, POINTER(SystemInfo)),
    "sf_build_get_info": (StatusCode, POINTER(BuildInfo)),
    "sf_driver_get_info": (StatusCode, POINTER(DriverInfo)),
    "sf_gpu_count": (StatusCode, _Int32s),
    "sf_gpu_get_info": (StatusCode, c_int32, POINTER(GpuInfo)),
    "sf_gpu_check": (StatusCode, c_int32, POINTER(GpuHealth)),
    "sf_gpu_measure": (StatusCode, c_int32, POINTER(GpuBandwidth)),
    "sf_driver_is_compiling": (StatusCode, _Int32s),
    "sf_model_open": (StatusCode, c_char_p, POINTER(MetadataEntry), c_int64, _NewHandle),
    "sf_model_free": (None, _Handle),
    "sf_model_get_info": (StatusCode, _Handle, POINTER(ModelInfo)),
    "sf_model_get_metadata": (StatusCode, _Handle, c_int64, POINTER(MetadataEntry)),
    "sf_model_get_integers": (StatusCode, _Handle, c_char_p, _Int64s, c_int64),
    "sf_model_get_tensor": (StatusCode, _Handle, c_int64, POINTER(TensorInfo)),
    "sf_model_decode_tensor": (StatusCode, _Handle, c_int64, _Floats, c_int64),
    "sf_model_read_tensor": (StatusCode, _Handle, c_int64, c_int64, c_void_p, c_int64),
    "sf_model_export_metadata": (StatusCode, _Handle, c_void_p, c_int64, _Int64s),
    "sf_vocab_load": (StatusCode, _Handle, _NewHandle),
    "sf_vocab_free": (None, _Handle),
    "sf_vocab_get_info": (StatusCode, _Handle, POINTER(VocabInfo)),
    "sf_vocab_encode": (
        StatusCode, _Handle, c_char_p, _Int64s, c_int64, c_int32, _Int32s, c_int64, _Int64s,
    ),
    "sf_context_create": (StatusCode, _Handle, POINTER(ContextParams), _NewHandle),
    "sf_context_free": (None, _Handle),
    "sf_context_move": (StatusCode, _Handle, POINTER(ContextParams)),
    "sf_context_get_info": (StatusCode, _Handle, POINTER(ContextInfo)),
    "sf_context_get_device": (StatusCode, _Handle, c_int32, POINTER(DeviceInfo)),
    "sf_adapter_add": (StatusCode, _Handle, _Handle, _Int32s),
    "sf_adapter_remove": (StatusCode, _Handle, c_int32),
    "sf_adapters_use": (StatusCode, _Handle, _Int32s, _Floats, c_int32),
    "sf_model_forecast": (
        StatusCode, _Handle, POINTER(ContextParams), POINTER(Forecast), POINTER(DeviceForecast),
        c_int32,
    ),
    "sf_model_cache_reads": (StatusCode, _Handle, POINTER(ContextParams), c_int32, _Int64s),
    "sf_sequence_create": (StatusCode, _Handle, _Int64s),
    "sf_sequence_fork": (StatusCode, _Handle, c_int64, _Int64s),
    "sf_sequence_free": (StatusCode, _Handle, c_int64),
    "sf_sequence_length": (StatusCode, _Handle, c_int64, _Int32s),
    "sf_sequence_truncate": (StatusCode, _Handle, c_int64, c_int32, _Int32s),
    "sf_sequence_reach": (StatusCode, _Handle, c_int64, c_int32, _Int32s),
    "sf_sequence_checkpoint": (StatusCode, _Handle, c_int64),
    "sf_sequence_mark": (StatusCode, _Handle, c_int64),
    "sf_sequence_export": (StatusCode, _Handle, c_int64, c_void_p, c_int64, _Int64s),
    "sf_sequence_import": (StatusCode, _Handle, c_void_p, c_int64, _Int64s),
    "sf_decode": (StatusCode, _Handle, POINTER(Batch)),
    "sf_decode_kept_logits": (StatusCode, _Handle, c_int64, _Floats, c_int64, _Int32s),
    "sf_sequence_predict": (
        StatusCode, _Handle, c_int64, _Int32s, c_int64, POINTER(Candidate), c_int64, _Int64s,
    ),
    "sf_model_has_tower": (StatusCode, _Handle, _Int32s),
    "sf_tower_create": (StatusCode, _Handle, _Handle, _NewHandle),
    "sf_tower_free": (None, _Handle),
    "sf_tower_get_info": (StatusCode, _Handle, POINTER(TowerInfo)),
    "sf_tower_load": (StatusCode, _Handle, POINTER(TowerParams)),
    "sf_tower_unload": (StatusCode, _Handle),
    "sf_tower_begin": (StatusCode, _Handle, POINTER(c_uint8), c_int32, c_int32),
    "sf_tower_advance": (StatusCode, _Handle, _Floats, c_int64, _Int32s),
    "sf_sample": (
        StatusCode, _Floats, c_int32, POINTER(Sampling), _Int32s, c_int64, c_uint64, _Floats,
        _Int32s,
    ),
    "sf_candidates_suffice": (StatusCode, POINTER(Sampling), c_int64, _Int32s),
    "sf_sample_candidates": (StatusCode, POINTER(Candidate), POINTER(Draw), c_int64, _Int32s),
    "sf_moments_create": (StatusCode, _Handle, c_int32, _NewHandle),
    "sf_moments_free": (None, _Handle),
    "sf_moments_add": (StatusCode, _Handle, _Handle, POINTER(Batch)),
    "sf_moments_get": (StatusCode, _Handle, c_int64, POINTER(InputMoments)),
    "sf_quantizer_create": (StatusCode, POINTER(QuantizerParams), _NewHandle),
    "sf_quantizer_free": (None, _Handle),
    "sf_quantize": (StatusCode, _Handle, c_int64, c_int32, c_void_p, c_int64, c_void_p, c_int64),
}  # fmt: skip
