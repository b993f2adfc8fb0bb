"""What `stillframe audit` looks for, and for how long."""

from typing import Annotated

from msgspec import Meta, field

from stillframe.config.base import Section, Text


class AuditSettings(Section, frozen=True, kw_only=True):
    watch_ms: Annotated[int, Meta(ge=500, le=120_000)] = 8_000
    min_area: Annotated[float, Meta(gt=0)] = 4
    buckets: dict[str, Text] = field(default_factory=dict)
    ignore: tuple[Text, ...] = ()
    concurrency: Annotated[int, Meta(ge=1, le=200)] | None = None
