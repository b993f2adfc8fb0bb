"""Proves that bots get what people see, and finds the config that makes it so."""

from stillframe.audit.html import html_report
from stillframe.audit.results import KINDS, Finding, PageAudit, Report, Suggestion
from stillframe.audit.run import audit, with_overrides
from stillframe.audit.selfcheck import Check, self_check
from stillframe.audit.summary import summary

__all__ = [
    "KINDS",
    "Check",
    "Finding",
    "PageAudit",
    "Report",
    "Suggestion",
    "audit",
    "html_report",
    "self_check",
    "summary",
    "with_overrides",
]
