"""`python -m surefoot.server`, which stands in for `python -m llama_cpp.server`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv.insert(1, "serve")
    runpy.run_module("surefoot", run_name="__main__")
