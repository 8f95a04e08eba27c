"""`runpy.run_module("llama_cpp.server", run_name="__main__")`."""

import runpy

if __name__ == "__main__":
    runpy.run_module("surefoot.server", run_name="__main__")
