"""Requests to one service, with timeouts and retries. No redirect or proxy is followed."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import urllib3

from spillover.support.errors import InputError, ModelError

_ATTEMPTS = 6
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 600
_MOST_BYTES = 16 * 2**20
_MOST_LOST_IN_A_ROW = 5
_WORTH_RETRYING = (408, 425, 429)
_ABOUT_THE_IMAGE = (400, 413, 415, 422)
_ADVICE = {
    401: "Give token= the name of an environment variable that holds a valid token",
    403: "Check that its token may use this model",
    404: "Check the URL",
    405: "Name the URL that takes a POST",
}


class Client:
    def __init__(self, token: str | None, timeout: float, take_turn: Callable[[], None]) -> None:
        """`token` names an environment variable. `take_turn` comes before each POST."""
        self._pool = urllib3.PoolManager(retries=False)
        self._timeout, self._take_turn = timeout, take_turn
        self._headers = {"Accept": "application/json"}
        self._secret = token and _secret_in(token)
        if self._secret:
            self._headers["Authorization"] = f"Bearer {self._secret}"
        self._lost = 0
        self.last_fault = ""

    def send(self, url: str, body: bytes | None = None, kind: str = "") -> Any:
        """The JSON that comes back, or None. Many failures in a row raise a `ModelError`."""
        for attempt in range(_ATTEMPTS):
            if body is not None:
                self._take_turn()
            found, wait = self._attempt(url, body, kind)
            if not self.last_fault:
                self._lost = 0
                return found
            if wait is None:
                break
            if attempt < _ATTEMPTS - 1:
                time.sleep(max(wait, _FIRST_WAIT * 2**attempt))
        self._lost += 1
        if self._lost >= _MOST_LOST_IN_A_ROW:
            raise ModelError(f"{self._lost} requests in a row got no answer ({self.last_fault})")
        return None

    def _attempt(self, url: str, body: bytes | None, kind: str) -> tuple[Any, float | None]:
        """The reply, and the least wait before another try, or None if that is of no use."""
        headers = self._headers | ({"Content-Type": kind} if kind else {})
        options: dict[str, Any] = {"redirect": False, "preload_content": False}
        try:
            method, deadline = "GET" if body is None else "POST", time.monotonic() + self._timeout
            with self._pool.request(
                method, url, body, headers=headers, timeout=self._timeout, **options
            ) as response:
                content = _content(response, deadline)
            self.last_fault = "" if response.status // 100 == 2 else f"status {response.status}"
            if self.last_fault:
                return None, _wait_after(response)
            found = json.loads(content)
            return self._without_secret(found), 0
        except (urllib3.exceptions.HTTPError, OSError, ValueError, RecursionError) as error:
            # Neither a reply's text nor an error's is shown, since they may repeat the token.
            is_garbled = isinstance(error, ValueError | RecursionError)
            self.last_fault = "a reply that is not JSON" if is_garbled else type(error).__name__
            return None, 0

    def _without_secret(self, found: Any) -> Any:
        """Replies are stored, and a service may repeat the token in any text."""
        if isinstance(found, dict):
            return {k: self._without_secret(v) for k, v in found.items() if self._without_secret(k)}
        if isinstance(found, list):
            return [self._without_secret(item) for item in found]
        return None if self._secret and isinstance(found, str) and self._secret in found else found


def _secret_in(variable: str) -> str:
    secret = os.environ.get(variable, "").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise InputError(
            "The setting token= takes the name of an environment variable, and the one that it "
            "names is not set to a token. Export the token, and give the variable's name."
        )
    return secret


def _content(response: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
    content = bytearray()
    while part := response.read1(2**16):
        content += part
        if time.monotonic() > deadline:
            raise TimeoutError
        if len(content) > _MOST_BYTES:
            raise ModelError(f"its reply is above the limit of {_MOST_BYTES:,} bytes")
    return bytes(content)


def _wait_after(response: urllib3.BaseHTTPResponse) -> float | None:
    if (status := response.status) in _ABOUT_THE_IMAGE:
        return None
    if status < 500 and status not in _WORTH_RETRYING:
        advice = "Name the URL that it leads to" if status // 100 == 3 else _ADVICE.get(status)
        raise ModelError(f"it answered with status {status}. {advice or _ADVICE[404]}")
    with suppress(urllib3.exceptions.InvalidHeader):
        if (wait := urllib3.Retry().get_retry_after(response) or 0) > _LONGEST_WAIT:
            raise ModelError(f"it asks for a wait of {wait:,.0f} seconds. Run again after that")
        return wait
    return 0
