"""The settings of history and metrics."""

from stillframe.config.base import Section, Text
from stillframe.config.service import Port


class MonitoringSettings(Section, frozen=True, kw_only=True):
    record: bool = True
    worker_host: Text = "127.0.0.1"
    worker_port: Port | None = None
