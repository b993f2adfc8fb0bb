"""A report in a few lines, for a terminal."""

from collections.abc import Iterator

from stillframe.audit.results import PageAudit, Report
from stillframe.audit.wording import fix_toml, fix_verdict, headline, plural, raw_verdict

_MOST_PAGES = 10
_MOST_CHARS = 110


def summary(report: Report) -> str:
    """What came from a page is made printable."""
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in _lines(report))


def _lines(report: Report) -> Iterator[str]:
    listed = [page for page in report.pages if page.findings or page.notes]
    for page in listed[:_MOST_PAGES]:
        yield from _page(page)
        yield ""
    if len(listed) > _MOST_PAGES:
        yield f"And {plural(len(listed) - _MOST_PAGES, 'more page')}; --html and --json list them all."
    yield from report.notes
    yield f"{headline(report)}."
    if raw := raw_verdict(report):
        yield raw
    if report.suggestion:
        yield from ("", fix_verdict(report.suggestion), "", *fix_toml(report.suggestion).splitlines())


def _page(page: PageAudit) -> Iterator[str]:
    yield f"{page.url} ({page.device})"
    for finding in page.findings:
        count = f" ({finding.count:,})" if finding.count > 1 else ""
        where = f" in {finding.selectors[0]}" if finding.selectors else ""
        yield f"  {finding.severity:<8}{finding.title}{count}{where}"
        for example in finding.examples[:2]:
            whole = len(example) <= _MOST_CHARS or finding.kind in ("failed", "unfinished")
            yield f"          {example if whole else example[:_MOST_CHARS] + '…'}"
        for saving in page.savings[:3] if finding.kind == "too-large" else ():
            yield f"          {saving.what}: up to {saving.bytes // 1000:,} kB"
    yield from (f"  note    {note}" for note in page.notes)
