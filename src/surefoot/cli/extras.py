"""Says what to install for a command that needs an extra."""

import importlib.util

from surefoot.errors import UnsupportedFeatureError

_SERVER_MODULES = ("fastapi", "prometheus_client", "pydantic", "uvicorn", "yaml")
_MODULES = {"server": _SERVER_MODULES, "ray": ("ray", *_SERVER_MODULES)}


def require_extra(extra: str) -> None:
    if missing := [name for name in _MODULES[extra] if not importlib.util.find_spec(name)]:
        raise UnsupportedFeatureError(
            f"This needs {', '.join(missing)}: install Surefoot with the extra [{extra}], as in "
            f'`pip install ".[{extra}]"`'
        )
