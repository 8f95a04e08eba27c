"""`llama_cpp.server.app`."""

from surefoot.server.app import *  # noqa: F403
