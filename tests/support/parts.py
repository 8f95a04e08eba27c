"""Which part of `scripts/test --full` runs each file's slow tests.

A name is a folder or a file in tests/. A file that is named goes there, and not with its folder.
"""

from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]

PARTS = {
    "library": [
        "api",
        "benchmarks",
        "chat",
        "cli",
        "compat",
        "engine",
        "families",
        "grammar",
        "loader",
        "project",
        "quantize",
        "state",
        "store",
        "text",
    ],
    "server": ["scheduler", "server"],
    "agents": ["agents"],
    "vision": ["vision", "store/test_store_towers.py", "server/test_server_picture_limits.py"],
    "page": ["page"],
    "reliability": ["reliability"],
    "gpu": ["gpu"],
    "cuda": ["cuda_build", "cuda_sim"],
    "peer": [
        "peer",
        "chat/test_chat_named_formats.py",
        "engine/test_real_model.py",
        "quantize/test_quantize_peer.py",
        "server/test_server_settings.py",
    ],
    "families": [
        "families/test_family_decoders.py",
        "families/test_family_encoders.py",
        "families/test_family_newest.py",
        "families/test_family_peer.py",
        "families/test_family_predictors.py",
        "families/test_family_rotations.py",
        "store/test_store_peer.py",
    ],
    "downstream": ["downstream"],
    "installs": [
        "cuda_build/test_cuda_install.py",
        "loader/test_editable_install.py",
        "wheels/test_source_installs.py",
    ],
    "wheels": ["wheels"],
    "windows": [
        "loader/test_library_readers.py",
        "loader/test_loader_on_windows.py",
        "wheels/test_windows_commands.py",
        "wheels/test_windows_wheel.py",
    ],
    "upgrade": ["upgrade"],
}


def parts_of(file: Path) -> list[str]:
    """tests/project/test_full_parts.py holds that there is exactly one."""
    path = file.resolve().relative_to(TESTS)
    by_file, by_folder = (
        [part for part, names in PARTS.items() if name in names]
        for name in (path.as_posix(), path.parts[0])
    )
    return by_file or by_folder
