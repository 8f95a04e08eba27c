"""What went wrong with a request to the hub, and whether and when to make it again."""

import logging
import socket
import ssl
import time
import urllib.request
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlsplit

from huggingface_hub import constants, errors
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from surefoot.errors import DownloadError, ModelNotFoundError, SurefootError
from surefoot.util.interrupts import reraise_interrupt, suppress

T = TypeVar("T")

_PAUSES = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
# A machine without a network should hear so at once, or get on with its cached copy.
_RETRIES_TO_CONNECT = 2
_LONGEST_WAIT = 600  # In all. The hub counts requests in windows of five minutes.
PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}

_log = logging.getLogger(__name__)


class RepositoryNotFoundError(ModelNotFoundError):
    """The hub has no such repository, or hides it from this user."""


class TransferError(Exception):
    """An answer was not what had been asked for. The next may be."""


class NotTheHubError(Exception):
    """An answer came, but not in the hub's protocol."""


class Retries:
    """Repeats a request while its failure may pass, and raises a typed error if it does not."""

    def __init__(
        self,
        repo_id: str,
        pause: Callable[[float], None] | None,
        *,
        connected: bool,
        explain: Callable[[Exception, str], SurefootError | None] | None = None,
    ) -> None:
        self._explain = explain or _explain
        self._repo_id, self._pause, self._connected = repo_id, pause or time.sleep, connected
        self.reset()

    def reset(self) -> None:
        """For progress: a long download may be cut any number of times."""
        self._count, self._waited = 0, 0.0

    def run(self, request: Callable[[], T]) -> T:
        while True:
            try:
                return request()
            except Exception as error:
                reraise_interrupt()
                failure = self._explain(error, self._repo_id)
                if failure is None:
                    raise
                if (seconds := self._next_pause(error)) is None:
                    raise failure from error
                # One short pause is no news.
                level = logging.WARNING if seconds > _PAUSES[1] else logging.INFO
                _log.log(
                    level, "%s: trying again in %.0f s (%s)", self._repo_id, seconds, _brief(error)
                )
            self._count += 1
            self._waited += seconds
            self._pause(seconds)

    def _next_pause(self, error: Exception) -> float | None:
        response = _response(error)
        if response is not None:
            most = len(_PAUSES) if response.status_code in PASSING_STATUSES else 0
        elif _caused_by(error, ssl.SSLCertVerificationError) or _is_bad_header(error):
            most = 0
        elif isinstance(error, TransferError) or _is_from_client(error, "TransportError"):
            most = len(_PAUSES) if self._connected else _RETRIES_TO_CONNECT
        else:
            most = 0
        if self._count >= most:
            return None
        seconds = max(_PAUSES[self._count], _asked_wait(response))
        return seconds if self._waited + seconds <= _LONGEST_WAIT else None


def _explain(error: Exception, repo_id: str) -> SurefootError | None:
    """None is for what neither the hub nor the network caused."""
    response = _response(error)
    if isinstance(error, errors.GatedRepoError):
        cure = "log in with `hf auth login` or set HF_TOKEN"
        if _has_token(response):
            cure = "wait for approval; the token (HF_TOKEN) must be valid and may read gated models"
        return DownloadError(f"{repo_id} is gated; accept its terms on its hub page, then {cure}")
    if _is_bad_header(error) or _rejects_token(response):
        return DownloadError(
            f"Cannot download {repo_id}: the hub token is invalid or has expired; log in again "
            "with `hf auth login --force`, or correct or unset HF_TOKEN"
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        cure = "use a token that may read it" if _has_token(response) else "log in"
        return RepositoryNotFoundError(
            f"The hub has no repository {repo_id}; check the name, or if it is private, {cure} "
            "(`hf auth login` or HF_TOKEN)"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return ModelNotFoundError(
            f"{repo_id} has no such revision; name one of its branches, tags or commits"
        )
    if isinstance(error, errors.OfflineModeIsEnabled):
        return DownloadError(
            f"{repo_id} is not cached and HF_HUB_OFFLINE is set; unset it to download"
        )
    cause = _network_fault(error) if response is None else _refusal(error, response)
    if cause is None:
        return None
    return DownloadError(f"{repo_id} is not cached and cannot be downloaded: {cause}")


def registry_fault(error: Exception, name: str, variable: str) -> SurefootError | None:
    """As for the hub, but `variable` holds the address."""
    if isinstance(error, errors.OfflineModeIsEnabled):
        return _explain(error, name)
    if (cause := _network_fault(error)) is None:
        return None
    if isinstance(error, NotTheHubError):
        cause = _brief(error)
    cause = cause.replace("HF_ENDPOINT", variable).replace("the hub's", "the registry's")
    return DownloadError(f"{name} cannot be downloaded from Ollama's registry: {cause}")


def _refusal(error: Exception, response: Any) -> str:
    status, answer = response.status_code, _brief(error)
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        seconds = _asked_wait(response)
        when = f"in {seconds:.0f} seconds" if seconds else "later"
        login = "" if _has_token(response) else ", or raise the limit with `hf auth login`"
        return f"the hub's rate limit is reached ({answer}); try again {when}{login}"
    if status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
        return f"the proxy wants a login ({answer}); put it in HTTPS_PROXY"
    if status in PASSING_STATUSES:
        server = f"{_host(error)} or the proxy before it" if _proxy(error) else _host(error)
        return f"{server} has a server fault ({answer}); try again later"
    if isinstance(error, errors.DisabledRepoError):
        return "the hub has disabled this repository; choose another"
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return (
            f"{_host(error)} denies access ({answer}); check what the token and the network allow"
        )
    return f"{_host(error)} refuses ({answer}); check the name, and HF_ENDPOINT if it is set"


def _network_fault(error: Exception) -> str | None:
    host, detail = _host(error), _brief(error)
    if isinstance(error, NotTheHubError):
        return (
            f"{host} does not answer as the hub does ({detail}); check HF_ENDPOINT, or sign in "
            "to this network"
        )
    if isinstance(error, TransferError):
        return f"{detail}; check the connection and try again"
    if not _is_from_client(error, "HTTPError", "InvalidURL"):
        return None
    if _is_from_client(error, "UnsupportedProtocol", "InvalidURL"):
        return f"the hub's address is no URL ({detail}); correct HF_ENDPOINT"
    if _caused_by(error, ssl.SSLCertVerificationError):
        return (
            f"the TLS certificate of {host} is not trusted ({detail}); check the clock, or name "
            "this network's authority in SSL_CERT_FILE"
        )
    is_connecting = _is_from_client(error, "ConnectError", "ConnectTimeout")
    if _is_from_client(error, "ProxyError") or (is_connecting and _proxy(error)):
        return f"the proxy does not connect to {host} ({detail}); check HTTPS_PROXY and NO_PROXY"
    if _caused_by(error, socket.gaierror):
        return f"DNS does not find {host}; check the connection and try again"
    if is_connecting and _caused_by(error, ssl.SSLError):
        return f"TLS with {host} fails ({detail}); check HF_ENDPOINT and the firewall"
    if _is_from_client(error, "TimeoutException"):
        return f"{host} does not answer in time; check the connection and try again"
    return f"the connection to {host} fails ({detail}); check the connection and try again"


def _asked_wait(response: Any) -> float:
    if response is None:
        return 0
    value = response.headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    with suppress(ValueError):
        return max(parsedate_to_datetime(value).timestamp() - time.time(), 0)
    limit = parse_ratelimit_headers(response.headers)  # The hub's own way to say it.
    return limit.reset_in_seconds if limit and not limit.remaining else 0


def _response(error: Exception) -> Any:
    return error.response if isinstance(error, errors.HfHubHTTPError) else None


def _has_token(response: Any) -> bool:
    return response is not None and "Authorization" in response.request.headers


def _rejects_token(response: Any) -> bool:
    if not _has_token(response) or response.headers.get("X-Error-Code") == "RepoNotFound":
        return False
    return bool(response.status_code == HTTPStatus.UNAUTHORIZED)


def _is_bad_header(error: Exception) -> bool:
    """The token is the only header that users write. Such an error's text would reveal it."""
    return isinstance(error, UnicodeEncodeError) or _is_from_client(error, "LocalProtocolError")


def _is_from_client(error: Exception, *kinds: str) -> bool:
    """By name, since huggingface_hub's client is httpx or httpx2, depending on its version."""
    return any(
        kind.__name__ in kinds and kind.__module__.startswith("httpx")
        for kind in type(error).__mro__
    )


def _caused_by(error: BaseException | None, kind: type) -> bool:
    while error is not None and not isinstance(error, kind):
        error = error.__cause__ or error.__context__
    return error is not None


def _url(error: Any) -> str:
    with suppress(AttributeError, RuntimeError):  # httpx's way to say that it has no request.
        return str(error.request.url)
    return constants.ENDPOINT


def _host(error: Exception) -> str:
    return urlsplit(_url(error)).hostname or "the hub"


def _proxy(error: Exception) -> bool:
    is_set = {urlsplit(_url(error)).scheme, "all"} & urllib.request.getproxies().keys()
    return bool(is_set) and not urllib.request.proxy_bypass(_host(error))


def _brief(error: Exception) -> str:
    """One printable line, without the URL, which may be signed."""
    text = str(error) or type(error).__name__
    if (response := _response(error)) is not None:
        words = getattr(error, "server_message", None) or response.reason_phrase
        text = f"{response.status_code} {words}"
    return " ".join("".join(c if c.isprintable() else " " for c in text[:200]).split())
