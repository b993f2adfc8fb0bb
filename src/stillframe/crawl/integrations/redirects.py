"""`_redirects`, the rules file of Netlify and Cloudflare Pages."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from stillframe.crawl.integrations.base import Context, Shipped
from stillframe.crawl.options import Eventually, settled
from stillframe.crawl.records import RedirectRecord
from stillframe.crawl.routes import route_of

RULES_FILE = "_redirects"
FALLBACK_NOTE = "# Routes that were not exported get the clean shell."


@dataclass(frozen=True, kw_only=True)
class Redirects(Shipped):
    """Writes redirects as rules instead of stubs. Rules that the file already has are kept.

    `force` adds Netlify's `!`. `format` gives the whole file in another host's syntax.
    """

    filename: str = RULES_FILE
    force: bool = False
    format: Callable[[Sequence[RedirectRecord]], Eventually[str]] | None = None

    name = "redirects"
    handles_redirects = True

    async def teardown(self, context: Context) -> None:
        if self.format and context.partial:
            context.warn(f"{self.filename} is left as it is, since a partial rebuild cannot merge its format")
        elif self.format and context.redirects:
            context.emit_file(self.filename, await settled(self.format(context.redirects)))
        elif not self.format:
            before = _lines(context, self.filename)
            if (after := self._merged(before, context)) != before:
                _emit(context, self.filename, after)

    def _merged(self, lines: list[str], context: Context) -> list[str]:
        # A rule from a path that now has a page is left over from an earlier export. A folder has a page at any path.
        stale = {page.path for page in context.pages if page.emitted and context.transport.knows_its_routes}
        replaced = {record.source for record in context.redirects}

        def is_kept(line: str) -> bool:
            source, *rest = line.split() or [""]
            if len(rest) != 2 or not rest[1].startswith("3"):
                return True
            is_ours = rest[1].endswith("!") == self.force and source == route_of(source)
            return source not in replaced and not (is_ours and source in stale)

        kept = list(filter(is_kept, lines))
        at = _before_wildcards(kept)
        return [*kept[:at], *format_redirects_file(context.redirects, self.force).splitlines(), *kept[at:]]


def format_redirects_file(records: Iterable[RedirectRecord], force: bool = False) -> str:
    """A source with a query is left out, since such a rule would redirect the path with any query."""
    rules = [record for record in sorted(records) if "?" not in record.source]
    return "".join(
        f"{_literal(source)} {to.replace(' ', '%20')} {status}{'!' * force}\n" for source, to, status in rules
    )


def point_fallback(context: Context, folders: Iterable[str]) -> None:
    """Make the host answer unknown routes under each of `folders`, such as `/shop`, with its `200.html`."""
    name = next(
        (each.filename for each in context.options.integrations if isinstance(each, Redirects) and not each.format),
        RULES_FILE,
    )
    lines = before = _lines(context, name)
    for folder in sorted(folders):
        lines = _with_fallback(lines, folder)
    if lines != before:
        _emit(context, name, lines)


def _with_fallback(lines: list[str], folder: str) -> list[str]:
    shell, result = f"{folder}/200.html", []
    for line in lines:
        words = line.split()
        is_rewrite = len(words) > 2 and words[0][0] == "/" and words[2].rstrip("!") == "200"
        if is_rewrite and words[1] in (f"{folder}/index.html", f"{folder}/"):
            line = " ".join([words[0], shell, "200", *words[3:]])  # Forced, it would hide every exported page.
        result.append(line)
    sources = [words[0] if len(words := line.split()) in (2, 3) else "" for line in result]
    if f"{folder}/*" not in sources:
        wider = (at for at, source in enumerate(sources) if source.endswith("/*") and folder.startswith(source[:-1]))
        at = _above_comments(result, next(wider, len(result)))
        result[at:at] = [FALLBACK_NOTE, f"{folder}/* {shell} 200"]
    return result


def _before_wildcards(lines: list[str]) -> int:
    """The first matching rule wins."""
    sources = (line.split()[0] if line.strip().startswith("/") else "" for line in lines)
    wild = (at for at, source in enumerate(sources) if "*" in source or "/:" in source)
    return _above_comments(lines, next(wild, len(lines)))


def _above_comments(lines: list[str], at: int) -> int:
    while 0 < at < len(lines) and lines[at - 1].startswith("#"):
        at -= 1
    return at


def _literal(source: str) -> str:
    return source.replace("*", "%2A").replace("/:", "/%3A")


def _lines(context: Context, filename: str) -> list[str]:
    return (context.current_file(filename) or b"").decode("utf-8-sig", "surrogateescape").splitlines()


def _emit(context: Context, filename: str, lines: list[str]) -> None:
    text = "".join(f"{line}\n" for line in lines)
    context.emit_file(filename, text if text.isascii() else text.encode(errors="surrogateescape"))
