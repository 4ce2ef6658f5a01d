"""A process that writes results. A module of its own, so that a fork server can import it once for all."""

import alembic.command  # noqa: F401 - whichever writer migrates the store needs it

from tests.support.matmul_tasks import matmul
from tilewright.analytical.evidence import Evidence, Setting
from tilewright.storage.store import Store

TASK = matmul(1, 512, 512)


def write(url, times_us, start, acknowledgements):
    start.wait()
    store, setting = Store(url), Setting(Evidence.MEASURED, "9.0", "", "cold")
    for time_us in times_us:
        store.add_result(TASK, setting, {"tiling": {}, "time_us": time_us, "checked": False})
        acknowledgements.send(time_us)
