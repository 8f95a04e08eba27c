"""Machines that differ from a desktop card under Linux with nothing else running."""

import pytest

from support.tiny_gguf import TinyModel
from surefoot import Llama


@pytest.mark.parametrize(
    ("name", "has_tensor_cores"),
    [
        ("NVIDIA GeForce GTX 1650", False),
        ("NVIDIA GeForce GTX 1660 Ti with Max-Q Design", False),
        ("NVIDIA GeForce MX450", False),
        ("NVIDIA T400 4GB", False),
        ("NVIDIA T1200 Laptop GPU", False),
        ("Quadro T2000", False),
        ("NVIDIA CMP 30HX", False),
        ("NVIDIA GeForce RTX 2080 Ti", True),
        ("NVIDIA TITAN RTX", True),
        ("Quadro RTX 4000", True),
        ("Tesla T4", True),
        ("Tesla T40", True),
        ("GRID T4-16Q", True),
    ],
)
def test_turing_cards_are_told_apart_by_name(needs_card, small_model, name, has_tensor_cores):
    needs_card("7.5", f"--fast --name {name.replace(' ', '_')}")
    with Llama(small_model, device="cuda") as llm:
        kernels = "tensor cores" if has_tensor_cores else "dp4a"
        assert llm.placement[0].kernels == f"{name}, sm_75, {kernels}"


def test_a_gtx_16_runs_prompts_without_tensor_instructions(machine, needs_card, write):
    needs_card("7.5", "--fast --name NVIDIA_GeForce_GTX_1650")
    with Llama(write(TinyModel("Q4_K")), device="cuda") as llm:
        llm.eval(range(30))
    ran = set(machine.kernel_launches())
    assert "matmul_dp4a" in ran
    assert not [name for name in ran if name.startswith(("matmul_tensor", "attend_tiles"))]
