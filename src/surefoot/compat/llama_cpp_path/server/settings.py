"""`llama_cpp.server.settings`."""

from surefoot.server.settings import *  # noqa: F403
