"""Sentences that the terminal summary and the HTML report share."""

import tomli_w

from stillframe.audit.results import Report, Suggestion

_ENOUGH_RAW = 0.95


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(report: Report) -> str:
    total, faulty = len(report.pages), sum(bool(page.findings) for page in report.pages)
    if not faulty:
        return f"No problems on {plural(total, 'page')}"
    return f"{plural(len(report.findings), 'problem')} on {faulty:,} of {plural(total, 'page')}"


def raw_verdict(report: Report) -> str | None:
    if (share := report.raw_text_share) is None:
        return None
    needy = sum(page.raw.text < _ENOUGH_RAW for page in report.pages if page.raw and page.raw.text is not None)
    which = "this page needs" if len(report.pages) == 1 else f"{plural(needy, 'page')} need{'s' * (needy == 1)}"
    conclusion = f"{which} prerendering" if needy else "prerendering adds little text here"
    return f"From the site alone, a crawler without JavaScript gets {share:.0%} of the text: {conclusion}."


def fix_verdict(suggestion: Suggestion) -> str:
    return {
        "fixed": "This config closes every gap that a setting can. A second audit confirmed that.",
        "improved": "This config closes some of the gaps. A second audit found that others remain.",
        "failed": "This config helped in a trial, but not in a second audit. Do not rely on it.",
    }[suggestion.outcome]


def fix_toml(suggestion: Suggestion) -> str:
    """Can be appended to a TOML config."""
    # A table that is written inline would have to come before the first header of the file.
    tables = (tomli_w.dumps({"overrides": override}) for override in suggestion.overrides)
    return "\n".join(table.replace("[overrides]", "[[overrides]]", 1) for table in tables)
