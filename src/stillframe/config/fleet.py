"""The settings of `stillframe worker`, and of a server's MQTT."""

from typing import Annotated, Literal

from msgspec import Meta

from stillframe.config.base import Count, Positive, Secret, Section, Text
from stillframe.config.service import Port

Protocol = Literal["auto", "stillframe", "plugin", "template"]
Encoding = Literal["gzip", "br"]
Rate = Annotated[float, Meta(ge=0, le=1e6)]
WorkerId = Annotated[str, Meta(pattern=r"^[^\x00-\x20\x7f-\U0010ffff/+#]{1,200}\Z")]
"""It goes into a header and an MQTT topic."""


class HarperSettings(Section, frozen=True, kw_only=True):
    host: Text | None = None
    mqtt_origin: Secret | None = None
    mqtt_port: Port | None = None
    user: Annotated[str, Meta(pattern=r"^[^:\x00-\x1f]+\Z")] = "stillframe"
    password: Secret | None = None
    worker_id: WorkerId | None = None
    secure: bool = False


class BackoffSettings(Section, frozen=True, kw_only=True):
    min_ms: Positive = 1_000
    max_ms: Positive = 30_000
    idle_ms: Positive = 15_000
    paused_ms: Positive = 30_000
    max_idle_ms: Positive = 60_000
    result_retries: Count = 3


class MqttSettings(Section, frozen=True, kw_only=True):
    port: Port | None = None
    url: Secret | None = None
    hostname: WorkerId | None = None
