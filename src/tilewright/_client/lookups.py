"""Lookups on a server, which fall back on the cache only while that server is unavailable."""

import logging
from contextlib import suppress
from typing import Any

import msgspec

from tilewright._client.cache import AnswerCache
from tilewright._client.record import Document
from tilewright._client.server import Server
from tilewright._client.values import Values, parse_request, path_part, plain, to_text
from tilewright.analytical.catalogue import Catalogue
from tilewright.errors import InputError, NotFoundError, UnavailableError
from tilewright.service.request import Wanted
from tilewright.service.results import subject
from tilewright.storage.best import Filters

_SHAPES_AT_ONCE = 2000
_log = logging.getLogger("tilewright")


class RemoteLookups:
    def __init__(self, server: Server, cache: AnswerCache | None) -> None:
        self._server, self._cache = server, cache
        self._last_withdrawal, self._is_down = 0, False

    def best(self, op: str, shapes: list[Any], values: Values) -> list[Document]:
        """Return a result or a failure for each shape. Raises `UnavailableError` if nothing is cached."""
        shapes, values = plain((shapes, values))
        if self._server.hangs() and all(kept := self._cached(op, shapes, values)) and kept:
            return self._in_outage(kept, UnavailableError(f"the server {self._server.url} does not answer"))
        documents = []
        try:
            for start in range(0, len(shapes) or 1, _SHAPES_AT_ONCE):
                documents += self._ask(op, shapes[start : start + _SHAPES_AT_ONCE], values)
        except UnavailableError as error:
            if not any(kept := self._cached(op, shapes[len(documents) :], values)) and not documents:
                raise
            return documents + self._in_outage(kept, error)
        self._is_down = False
        return documents

    def drop_withdrawn(self, after: int = 0) -> None:
        """Drop from the cache the tilings of the withdrawals that follow this id, whatever their problem."""
        if self._cache and (new := self._server.call("GET", "/v1/withdrawals", query={"after": after})):
            self._cache.drop(new)

    def _ask(self, op: str, shapes: list[Any], values: Values) -> list[Document]:
        # Read first, so that no thread can keep an answer after another has passed its withdrawal.
        seen = self._last_withdrawal
        response = self._server.send(
            "POST", f"/v1/tilings/{path_part(op)}", {**values, "shapes": shapes}, repeatable=True
        )
        try:
            content = self._server.checked(response).data
        except NotFoundError as error:
            raise InputError(str(error)) from None
        # Split first, which gives the cache each answer's text without encoding it again.
        texts = msgspec.json.decode(content, type=list[msgspec.Raw])
        documents: list[Document] = list(map(msgspec.json.decode, texts))
        if self._cache:
            requests = _requests(op, shapes, values)
            answers = zip(requests, (str(each, "utf-8") for each in texts), documents, strict=True)
            self._cache.put(answers, _filters(values))
            if (last := int(response.headers.get("Tilewright-Last-Withdrawal", 0))) != seen:
                with suppress(UnavailableError):
                    # A lower id means that the server has another store now.
                    self.drop_withdrawn(seen if last > seen else 0)
                    self._last_withdrawal = last
        return documents

    def _cached(self, op: str, shapes: list[Any], values: Values) -> list[Document | None]:
        """Return the newest answer for each problem in any spelling that the shipped catalogue can read."""
        if not (cache := self._cache):
            return [None] * len(shapes)
        found, filters = [cache.get(each) for each in _requests(op, shapes, values)], _filters(values)
        subjects: list[Any] = [each if each and each["status"] == "ok" else None for each in found]
        with suppress(InputError):
            for index, item in enumerate(parse_request(op, values, Catalogue()).listed_tasks(shapes)):
                if isinstance(item, Wanted) and not found[index]:
                    subjects[index] = subject(item.task)
        return [
            (asked and cache.find(asked, filters)) or own for asked, own in zip(subjects, found, strict=True)
        ]

    def _in_outage(self, kept: list[Document | None], error: UnavailableError) -> list[Document]:
        if not self._is_down:
            _log.warning("Answering from the cache, because %s", error)
        self._is_down = True
        missing = {"status": "error", "reason": f"{error}, and the cache has no answer"}
        return [{**each, "cached": True} if each else missing for each in kept]


def _requests(op: str, shapes: list[Any], values: Values) -> list[str]:
    shared = to_text((op, sorted(values.items())))
    return [shared + (each if isinstance(each, str) else repr(each)) for each in shapes]


def _filters(values: Values) -> str:
    return to_text([values.get(name) for name in Filters._fields])
