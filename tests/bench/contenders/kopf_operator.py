"""The Widget operator on Kopf, tuned for throughput."""

from typing import Any

import kopf

WIDGETS = ("bench.example.com", "v1", "widgets")


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    kopf.set_default_lifecycle(kopf.lifecycles.all_at_once)
    settings.posting.enabled = False
    settings.queueing.worker_limit = 32
    settings.queueing.idle_timeout = 0.05


@kopf.on.create(*WIDGETS)
async def first(**_: Any) -> None:
    pass


@kopf.on.create(*WIDGETS)
async def second(**_: Any) -> None:
    pass


@kopf.on.field(*WIDGETS, field="spec.size")
async def copy_size(spec: kopf.Spec, patch: kopf.Patch, **_: Any) -> None:
    patch.status["size"] = spec["size"]


@kopf.on.delete(*WIDGETS)
async def clean_up(**_: Any) -> None:
    pass
