"""Loads a DLL without PATH, the working folder or a dialog."""

import ctypes
import os
import sys

_SEARCH_DLL_LOAD_DIR = 0x100  # Windows refuses it for a bare name.
_SEARCH_DEFAULT_DIRS = 0x1000
# SEM_FAILCRITICALERRORS. A damaged DLL would otherwise put up a dialog, and wait for a click.
_NO_ERROR_DIALOGS = 0x1


def load_dll(name: str) -> ctypes.CDLL:
    """`name` is bare, or an absolute path."""
    if sys.platform == "win32":
        search = _SEARCH_DEFAULT_DIRS | (_SEARCH_DLL_LOAD_DIR if os.path.isabs(name) else 0)
        set_error_mode, old_mode = ctypes.WinDLL("kernel32").SetThreadErrorMode, ctypes.c_ulong()
        set_error_mode(_NO_ERROR_DIALOGS, ctypes.byref(old_mode))
        try:
            return ctypes.CDLL(name, winmode=search)
        finally:
            set_error_mode(old_mode, None)
    raise OSError("this is not Windows")
