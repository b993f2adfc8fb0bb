"""Compares how a page looks with how its snapshot looks, served in its place."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

FAITHFUL = {"block": {"resource_types": []}}

# Every visible element in the order of the flat tree, so that shadow DOM and its flattened form line up.
_SURVEY = """(async () => {
  const roots = [document];
  for (const root of roots) {
    for (const {shadowRoot} of root.querySelectorAll('*')) if (shadowRoot) roots.push(shadowRoot);
  }
  for (const animation of roots.flatMap((root) => root.getAnimations())) {
    if (animation.effect.getComputedTiming().endTime < Infinity) animation.finish();
    else { animation.pause(); animation.currentTime = 250; }
  }
  document.documentElement.offsetHeight;
  await document.fonts.ready;
  const names = `display position float z-index opacity visibility color background-color background-image
    background-size font-family font-size font-weight font-style line-height letter-spacing text-transform
    text-decoration-line white-space vertical-align margin padding border-top border-right border-bottom border-left
    border-radius box-shadow box-sizing overflow transform rotate clip-path fill stroke d content order cursor
    list-style-type`.split(/\\s+/);
  const styleOf = (element, pseudo) => {
    const style = getComputedStyle(element, pseudo);
    if (pseudo && style.content === 'none') return {};
    return Object.fromEntries(names.map((name) => [(pseudo ?? '') + name, style.getPropertyValue(name)]));
  };
  const marks = [];
  let text = '';
  (function visit(node) {
    if (node.nodeType === 3) {
      const range = new Range();
      range.selectNode(node);
      if (range.getClientRects().length) text += node.data.replace(/\\s+/g, '');
    }
    if (node.nodeType !== 1) return;
    const {x, y, width, height} = node.getBoundingClientRect();
    const name = node.dataset?.sfTag ?? node.localName;
    if (width && height && name !== 'tbody' && node.checkVisibility({visibilityProperty: true})) {
      const style = {...styleOf(node), ...styleOf(node, '::before'), ...styleOf(node, '::after')};
      const box = [x + scrollX, y + scrollY, width, height];
      marks.push({name, label: node.getAttribute('class') ?? '', box, style});
    }
    const assigned = node.assignedNodes?.() ?? [];
    for (const child of assigned.length ? assigned : (node.shadowRoot ?? node).childNodes) visit(child);
  })(document.documentElement);
  return {marks, text};
})()"""


@dataclass
class Original:
    """A page's looks, and its snapshot from the same visit."""

    url: str
    survey: dict
    html: str


async def visit(renderer, url, **post_process):
    async with renderer.open(url, config={**FAITHFUL, "post_process": post_process}) as page:
        survey = await page.evaluate(_SURVEY)
        return Original(url, survey, (await page.snapshot()).html)


async def differences(renderer, site, original, html=None):
    """How the snapshot, or `html`, differs from the original once it is served at the original's address."""
    survey = await evaluate_served(renderer, site, original.url, html or original.html, _SURVEY)
    before, after = original.survey["marks"], survey["marks"]
    found = []
    if survey["text"] != original.survey["text"]:
        found.append(f"text {original.survey['text'][:300]!r} became {survey['text'][:300]!r}")
    if len(before) != len(after):
        found.append(f"{len(before)} visible elements became {len(after)}")
    for old, new in zip(before, after, strict=False):
        who = f"{old['name']}.{old['label']}"
        if old["name"] != new["name"]:
            return [*found, f"{who} became {new['name']}"]
        found += [
            f"{who} {name}: {old['style'].get(name)} became {new['style'].get(name)}"
            for name in sorted(old["style"] | new["style"])
            if not _alike(old["style"].get(name, ""), new["style"].get(name, ""))
        ]
        if any(abs(a - b) > 0.5 for a, b in zip(old["box"], new["box"], strict=True)):
            found.append(f"{who} moved from {old['box']} to {new['box']}")
    return found


def _alike(old, new):
    """The browser prints numbers to six digits, so minified lengths can differ by a rounding."""
    if old == new:
        return True
    try:
        pairs = zip(old.replace("px", "").split(), new.replace("px", "").split(), strict=True)
        return all(a == b or abs(float(a) - float(b)) < 0.02 for a, b in pairs)
    except ValueError:
        return False


async def evaluate_served(renderer, site, url, html, expression):
    site.add(urlsplit(url).path, html, headers={"Content-Type": "text/html", "Cache-Control": "no-store"})
    async with renderer.open(url, config=FAITHFUL) as page:
        return await page.evaluate(expression)


def mount_app(site, folder, path):
    """Serve a built corpus app, with its shell at `path`. Returns that URL."""
    app = folder / path.split("/")[1]
    for file in app.rglob("*.*"):

        async def send(request, file=file):
            return web.FileResponse(file)

        site.add("/" + file.relative_to(folder).as_posix(), send)
    return site.add(path, (app / "index.html").read_text(), headers={"Content-Type": "text/html; charset=utf-8"})
