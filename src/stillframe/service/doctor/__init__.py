"""`stillframe doctor`: whether this machine can render, and whether a site sends bots to the service."""

from stillframe.service.doctor.checks import Check
from stillframe.service.doctor.machine import check_machine
from stillframe.service.doctor.site import check_site

__all__ = ["Check", "check_machine", "check_site"]
