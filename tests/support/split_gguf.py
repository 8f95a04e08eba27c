"""Writes a tiny model in parts."""

from pathlib import Path

import gguf

from support.tiny_gguf import write_gguf


def write_parts(model, folder: Path, counts: list[int]) -> list[Path]:
    """`counts` are the numbers of tensors in each part but the last, which has the rest."""
    names, paths, total = list(model.tensors), [], len(counts) + 1
    for index, count in enumerate([*counts, len(names)]):
        split = {
            "split.no": gguf.GGUFValue(index, gguf.GGUFValueType.UINT16),
            "split.count": gguf.GGUFValue(total, gguf.GGUFValueType.UINT16),
            "split.tensors.count": gguf.GGUFValue(len(model.tensors), gguf.GGUFValueType.INT32),
        }
        path = folder / f"tiny-{index + 1:05}-of-{total:05}.gguf"
        tensors, names = {name: model.tensors[name] for name in names[:count]}, names[count:]
        paths.append(write_gguf(path, ({} if index else model.metadata) | split, tensors))
    return paths
