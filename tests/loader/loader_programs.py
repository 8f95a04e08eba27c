"""Programs that the loader's tests run in a new process."""

# Loads each argument as the engine. On Windows, ADDED names another folder to search.
PRINT_FAILURES = """
import os, sys
from surefoot.native import library
if added := os.environ.get("ADDED"):
    os.add_dll_directory(added)
for os.environ["SUREFOOT_LIB_PATH"] in sys.argv[1:]:
    try:
        library.engine.__wrapped__()
        print("loaded")
    except library.errors.LibraryError as error:
        print(error)
"""
