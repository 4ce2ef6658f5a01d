"""A process that writes results. A module of its own, so that a fork server can import it once for all."""

import alembic.command  # noqa: F401 - whichever writer migrates the store needs it

from tests.support.matmul_tasks import matmul
from tests.support.results import put
from tilewright.storage.store import Store

TASK = matmul(1, 512, 512)


def write(url, times_us, start, acknowledgements):
    start.wait()
    store = Store(url)
    for time_us in times_us:
        put(store, TASK, time_us=time_us)
        acknowledgements.send(time_us)
