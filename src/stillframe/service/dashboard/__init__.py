"""The control port's screens. They are HTML and forms alone, so their policy can forbid every script."""

from stillframe.service.dashboard.screens import Dashboard

__all__ = ["Dashboard"]
