"""The engine's shared library and its handles. All use of ctypes is in this package."""
