"""Putting results into a store without a search."""

from tilewright.analytical.evidence import Evidence, Setting
from tilewright.analytical.model import Pick
from tilewright.service.results import result


def measured(toolchain="9.0.0", label=""):
    return Setting(Evidence.MEASURED, toolchain, label, "cold")


def put(store, task, setting=None, tiling=None, time_us=None, checked=False, **options):
    """Stores and returns a result: by default the baseline's tiling, as if a device had timed it."""
    model, setting = task.model(), setting or measured()
    time_us = time_us or max(10.0, model.bound_us())
    document = result(task, Pick(tiling or model.baseline(), time_us), setting.evidence)
    document |= {"toolchain": setting.toolchain, "label": setting.identity, "cache": setting.cache}
    document["checked"] = checked
    store.add_result(task, setting, document, **options)
    return document


def timed_baseline(model):
    return Pick(model.baseline(), model.simulate(model.baseline()).task_us)
