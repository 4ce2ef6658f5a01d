"""HTTP calls to one server, with its failures turned into the errors of the Python API."""

import json
import math
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3
from urllib3.exceptions import (
    ConnectTimeoutError,
    HTTPError,
    NewConnectionError,
    ProtocolError,
    ReadTimeoutError,
)

from tilewright._client.values import to_text
from tilewright.errors import (
    AccessError,
    InputError,
    NotFoundError,
    NoTilingError,
    StoreError,
    UnavailableError,
)

_CONNECT_SECONDS = 3.0
_CONNECTIONS = 16
_PROBE_SECONDS = 0.01
_ERRORS: dict[object, type[Exception]] = {
    "invalid": InputError,
    "no-tiling": NoTilingError,
    401: AccessError,
    403: AccessError,
    404: NotFoundError,
    413: InputError,
}


class Server:
    """Safe to share among threads. It follows no redirect and no proxy, so the token goes nowhere else."""

    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        try:
            parts = urllib3.util.parse_url(url)
        except HTTPError:
            parts = None
        if not (parts and parts.host) or parts.auth or parts.query or parts.fragment:
            raise InputError("a server's URL must look like http://host:8000; give the token as token=")
        if token and not re.fullmatch(r"[!-~]+", token := token.strip()):
            raise InputError("a token has only letters, digits and ._~+/=-")
        if not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
            raise InputError("timeout must be a number of seconds above 0")
        self.url = parts.url.rstrip("/")
        self._probe: threading.Thread | None = None
        self._closed = False
        self._pool = urllib3.PoolManager(
            maxsize=_CONNECTIONS,
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {token}"} if token else {}),
            timeout=urllib3.Timeout(connect=min(timeout, _CONNECT_SECONDS), read=timeout),
            retries=False,
        )

    def call(
        self, method: str, path: str, body: object = None, query: Mapping[str, Any] | None = None
    ) -> Any:
        """Return the JSON document of a successful request."""
        return json.loads(self.checked(self.send(method, path, body, query, method == "GET")).data)

    def upload(self, path: str, file: Path, query: Mapping[str, Any]) -> Any:
        """Post a file as a form's field `file`, and return the JSON document of the answer."""
        try:
            body, content_type = urllib3.encode_multipart_formdata({"file": (file.name, file.read_bytes())})
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}") from None
        return json.loads(self.checked(self.send("POST", path, body, query, content_type=content_type)).data)

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        query: Mapping[str, Any] | None = None,
        repeatable: bool = False,
        content_type: str | None = None,
    ) -> urllib3.BaseHTTPResponse:
        """Return the response, whatever its status. Raises `UnavailableError`.

        A `repeatable` request is sent again if the server closed an idle connection just as it arrived.
        """
        content = body if isinstance(body, bytes | None) else to_text(body).encode()
        url = self.url + path + _query_text(query or {})
        headers = {**self._pool.headers, "Content-Type": content_type} if content_type else None
        self._closed = False
        try:
            return self._pool.request(method, url, body=content, headers=headers, redirect=False)
        except HTTPError as error:
            if isinstance(error, ProtocolError) and repeatable:
                return self.send(method, path, body, query, content_type=content_type)
            if _is_timeout(error) and not (self._probe and self._probe.is_alive()):
                self._probe = threading.Thread(target=self._wait_for_answer, name="probe", daemon=True)
                self._probe.start()
            cause = "it did not answer in time" if _is_timeout(error) else error.__cause__ or error
            raise UnavailableError(f"the server {self.url} is unavailable: {cause}") from error

    def checked(self, response: urllib3.BaseHTTPResponse) -> urllib3.BaseHTTPResponse:
        """Return the response if it is a success, and else raise its error."""
        is_page = response.headers.get("Content-Type", "").startswith("text/html")
        if response.status < 300 and not is_page:
            return response
        try:
            failure = json.loads(response.data)
            status, reason = failure["status"], failure["reason"]
        except (ValueError, TypeError, KeyError):
            status, reason = (
                None,
                f"it answered with HTTP status {response.status}, and not as Tilewright does",
            )
        if response.status in (429, 502, 503, 504):
            raise UnavailableError(f"the server {self.url} is unavailable: {reason}")
        if status and (kind := _ERRORS.get(status) or _ERRORS.get(response.status)):
            raise kind(reason)
        raise StoreError(f"cannot use the server {self.url}: {reason}")

    def hangs(self) -> bool:
        """Whether a request timed out, and the server has not answered since."""
        if probe := self._probe:
            probe.join(_PROBE_SECONDS)
        return bool(probe and probe.is_alive())

    def close(self) -> None:
        self._closed = True
        self._pool.clear()

    def _wait_for_answer(self) -> None:
        while not self._closed:
            try:
                self._pool.request("GET", f"{self.url}/healthz", redirect=False)
            except HTTPError as error:
                if _is_timeout(error):
                    continue
            return


def _is_timeout(error: HTTPError) -> bool:
    # urllib3 counts a refused connection among its timeouts.
    return isinstance(error, ConnectTimeoutError | ReadTimeoutError) and not isinstance(
        error, NewConnectionError
    )


def _query_text(values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        if isinstance(value, dict):
            return ",".join(f"{name}={each}" for name, each in value.items())
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    given = {name: text(value) for name, value in values.items() if value is not None}
    return f"?{urlencode(given)}" if given else ""
