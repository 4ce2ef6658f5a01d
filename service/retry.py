"""Waiting out an outage of the store."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from tilewright.storage.errors import StoreError

T = TypeVar("T")

_RETRY_S = 0.5


def retry_on_outage(action: Callable[[], T]) -> T:
    """Call `action` until the store answers. It must be safe to repeat: a failed write may have held."""
    reported = False
    while True:
        try:
            return action()
        except StoreError as error:
            if not reported:
                logging.getLogger(__name__).warning("%s; trying again until it works", error)
            reported = True
            time.sleep(_RETRY_S)
