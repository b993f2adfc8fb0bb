"""Where pages and jobs are kept."""

from typing import Annotated

from msgspec import Meta

from stillframe.config.base import Positive, Secret, Section, Text


class StoreSettings(Section, frozen=True, kw_only=True):
    data_dir: Text = ".stillframe"
    redis_url: Secret | None = None
    redis_prefix: Annotated[str, Meta(pattern=r"^[\w.:-]{1,64}\Z")] = "stillframe"
    max_size_mb: Annotated[float, Meta(gt=0)] = 10_000
    memory_mb: Annotated[float, Meta(ge=0)] = 128
    timeout_ms: Positive = 2_000
    max_attempts: Positive = 5
    retry_min_ms: Positive = 30_000
    retry_max_ms: Positive = 3_600_000
    host_rate: Annotated[float, Meta(ge=0, le=1e6)] = 8
