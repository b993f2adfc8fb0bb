"""A snapshot's main content as Markdown, for AI crawlers."""

import json

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
from selectolax.lexbor import LexborHTMLParser, LexborNode

from stillframe.urls import absolute

_UNSEEN = (
    "script, style, noscript, template, svg, canvas, iframe, input, select, textarea, dialog:not([open]),"
    " [hidden]:not([hidden=until-found]):not([role=tabpanel]):not([role=region]), img:not([src]), img[src^='data:']"
)
_FURNITURE = "nav, [role=navigation], [role=search], [role=banner], [role=contentinfo], [role=complementary]"
_PAGE_FURNITURE = "header, footer, aside"
_SECTIONS = frozenset({"article", "section", "main"})
_OPTIONS = ConversionOptions(
    extract_metadata=False,
    hidden_content="all",
    escape_misc=False,
    preprocessing=PreprocessingOptions(enabled=False),
)


def to_markdown(html: str, url: str) -> str:
    """`url` is where the HTML came from. This takes milliseconds of processor time, so keep it off an event loop."""
    # Shadow roots that were left declarative hold content, unlike other templates.
    tree = LexborHTMLParser(html.replace("<template shadowrootmode=", "<div data-root="))
    base = absolute(_attribute(tree, "base[href]", "href"), url) or url
    title = tree.css_first("head title")
    facts = {
        "title": " ".join(title.text().split()) if title else "",
        "description": _attribute(tree, "meta[name=description i]", "content"),
        "url": url,
    }
    # A JSON string is a YAML string, whatever it holds.
    lines = [f"{name}: {json.dumps(value, ensure_ascii=False)}" for name, value in facts.items() if value]
    content = _main_content(tree)
    for selector, name in (("a[href]", "href"), ("img[src]", "src")):
        for node in content.css(selector) if content else ():
            node.attrs[name] = absolute(node.attributes[name] or "", base) or ""
    text = convert(content.html or "", _OPTIONS).content if content else ""
    return "\n".join(["---", *lines, "---", "", (text or "").strip(), ""])


def _attribute(tree: LexborHTMLParser, selector: str, name: str) -> str:
    node = tree.css_first(selector)
    return (node.attributes.get(name) or "").strip() if node else ""


def _main_content(tree: LexborHTMLParser) -> LexborNode | None:
    """The `main` landmark where it has text, or else the body without what surrounds every page."""
    if tree.body is None:
        return None
    _remove(tree.body.css(_UNSEEN))
    landmarks = [node for node in tree.body.css("main, [role=main]") if node.text(strip=True)]
    content = max(landmarks, key=lambda node: len(node.text()), default=tree.body)
    around = [] if landmarks else [node for node in content.css(_PAGE_FURNITURE) if not _belongs_to_content(node)]
    around += filter(_is_mostly_links, content.css("aside"))
    furniture = [node for node in content.css(_FURNITURE) if node.mem_id != content.mem_id] + around
    pruned = content.clone()
    _remove(furniture)
    return content if content.text(strip=True) else pruned


def _belongs_to_content(node: LexborNode) -> bool:
    ancestor = node.parent
    while ancestor is not None and ancestor.tag not in _SECTIONS:
        ancestor = ancestor.parent
    return ancestor is not None or node.css_first("h1") is not None


def _is_mostly_links(node: LexborNode) -> bool:
    return sum(len(link.text(strip=True)) for link in node.css("a")) > 0.8 * len(node.text(strip=True))


def _remove(nodes: list[LexborNode]) -> None:
    for node in nodes:
        node.decompose(recursive=False)
