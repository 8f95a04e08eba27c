"""Prints vendor/engine/src/formats/codebooks.h, from the `gguf` package's tables."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from gguf import quants

HEAD = """\
// The fixed tables of the GGUF formats that have them. To write this file again:
//   python scripts/generate_codebooks.py > vendor/engine/src/formats/codebooks.h
//
// A grid is a list of points, with a digit for each of a point's 4 or 8 weights. The digit is a
// place in the first half of the format's codebook. A sign bit moves it to the second half.
#pragma once

#include "formats/family.h"

namespace sf {

// clang-format off"""

TAIL = """\
// clang-format on

}  // namespace sf"""


def codebook(name: str, values: Sequence[int], unit: float) -> str:
    listed = ", ".join(map(str, values))
    return f"inline constexpr Codebook k{name}Codebook = {{\n    {{{listed}}}, {unit:.3f}F}};"


def halves(first: Sequence[int], second: Sequence[int]) -> list[int]:
    """Three levels take two bits, and leave a place unused."""
    gap = [0] * (len(first) % 2)
    return [*first, *gap, *second, *gap]


def signed(magnitudes: Sequence[int]) -> list[int]:
    return halves(magnitudes, [-magnitude for magnitude in magnitudes])


def grid(name: str, format: Any) -> str:
    format.init_grid()
    digits = "".join(map(str, np.searchsorted(format.grid_map, format.grid.ravel())))
    lines = "\n".join(f'    "{line}"' for line in textwrap.wrap(digits, 88))
    return f"inline constexpr char k{name}Grid[] =\n{lines};"


def tables() -> list[str]:
    """A codebook's unit makes whole numbers of its values and of its formats' group scales."""
    assert quants.MXFP4.kvalues == quants.NVFP4.kvalues
    assert quants.IQ2_XXS.grid_map == quants.IQ2_XS.grid_map == quants.IQ2_S.grid_map
    assert quants.IQ1_S.grid_hex == quants.IQ1_M.grid_hex
    assert all(level % 2 == 0 for level in quants.IQ3_XXS.grid_map)
    nudge = float(quants.IQ1_S.delta)
    above, below = (
        [round(level / nudge) + sign for level in quants.IQ1_S.grid_map] for sign in (1, -1)
    )
    return [
        codebook("Iq4", quants.IQ4_NL.kvalues, 1),
        codebook("Fp4", quants.MXFP4.kvalues, 1 / 2),
        codebook("Iq3s", signed(quants.IQ3_S.grid_map), 1),
        codebook("Iq3xxs", signed([level // 2 for level in quants.IQ3_XXS.grid_map]), 1 / 2),
        codebook("Iq2", signed(quants.IQ2_S.grid_map), 1 / 8),
        codebook("Iq1", halves(above, below), nudge),
        grid("Iq3s", quants.IQ3_S),
        grid("Iq3xxs", quants.IQ3_XXS),
        grid("Iq2s", quants.IQ2_S),
        grid("Iq2xs", quants.IQ2_XS),
        grid("Iq2xxs", quants.IQ2_XXS),
        grid("Iq1", quants.IQ1_S),
    ]


if __name__ == "__main__":
    print("\n\n".join([HEAD, *tables(), TAIL]))
