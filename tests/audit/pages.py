"""Pages that never look the same twice, though nothing is wrong with their snapshots."""

from tests.support.site import PROSE

PIXELS = '<svg xmlns="http://www.w3.org/2000/svg" width="60" height="40"><path d="M0 0h60v40H0z" fill="teal"/></svg>'
WORDS = ["rake", "hoe", "trowel", "shears", "gloves", "twine", "kneeler", "sieve"]

_SLIDES = "".join(f'<div class="slide"><h2>All about the {w}</h2><img src="/{w}.svg"></div>' for w in WORDS[:3])
_SLIDE_STYLE = "<style>.slide { opacity: 0; transition: opacity .3s } .slide.active { opacity: 1 }</style>"
_SHUFFLED = "const shuffled = (list) => list.map((w) => [Math.random(), w]).sort().map(([, w]) => w);"


def _swapping(period):
    return f"""let turn = 0;
      const draw = (w = words[turn++ % words.length]) =>
        stage.innerHTML = `<h2>The ${{w}}</h2><a href="/${{w}}"><img src="/${{w}}.svg">Buy the ${{w}}</a>`;
      draw(); setInterval(draw, {period});"""


def _fading(period):
    return f"""let turn = 0;
      const draw = () => [...stage.children].forEach((s, i) => s.classList.toggle('active', i == turn % 3));
      draw(); setInterval(() => draw(turn++), {period});"""


def _picks(pool, count):
    return f"""{_SHUFFLED}
      stage.innerHTML = '<ul>' + shuffled(words.slice(0, {pool})).slice(0, {count}).map((w) =>
        `<li><a href="/${{w}}"><img src="/${{w}}.svg"><h3>The ${{w}}</h3></a>${{w == 'hoe' ? '<b>Sale</b>' : ''}}`
      ).join('');"""


def restless_pages(site, watch_ms):
    """URLs by name. The slow carousels turn about once while a visit watches."""
    for word in WORDS:
        site.add(f"/{word}.svg", PIXELS)
    keyframes = "<style>.slide { opacity: 0; animation: turn 3s infinite } @keyframes turn { 0%, 30% { opacity: 1 } }"
    keyframes += ".slide:nth-child(2) { animation-delay: 1s } .slide:nth-child(3) { animation-delay: 2s }</style>"
    pages = {
        "quick carousel": ("", _swapping(500)),
        "slow carousel": ("", _swapping(watch_ms * 0.9)),
        "quick fade": (_SLIDE_STYLE + "|" + _SLIDES, _fading(700)),
        "slow fade": (_SLIDE_STYLE + "|" + _SLIDES, _fading(watch_ms * 0.6)),
        "css carousel": (keyframes + "|" + _SLIDES, ""),
        "clock": (
            "",
            """const tick = () => { stage.textContent = new Date().toUTCString(); document.title = Date.now() };
            tick(); setInterval(tick, 1000);""",
        ),
        "counters": (
            "",
            """const n = Math.ceil(Math.random() * 900);
            stage.innerHTML = `<p>${n} people are looking</p><a href="/cart?s=${crypto.randomUUID()}">Cart</a>
              <img src="/rake.svg?t=${Date.now()}">`;""",
        ),
        "one of two": ("", _picks(2, 1)),
        "four of eight": ("", _picks(8, 4)),
        "a few of eight": ("", _picks(8, "2 + Math.random() * 4")),
    }
    urls = {}
    for name, (markup, script) in pages.items():
        head, _, inside = markup.rpartition("|")
        body = f"<h1>Garden shop</h1><div id=stage>{inside}</div>{PROSE}"
        path = f"/{name.replace(' ', '-')}"
        urls[name] = site.page(body, head=head, script=f"const words = {WORDS};\n{script}", path=path)
    return urls
