"""What a snapshot contains with the default settings."""

import json

import pytest

from tests.support.looks import differences, evaluate_served, visit
from tests.support.site import PROSE

KEEP_SCRIPTS = {"post_process": {"strip_scripts": False}}
MAKE = """const make = (name, ...children) => {
  const element = document.createElement(name); element.append(...children); return element; };"""


@pytest.mark.parametrize(
    "doctype",
    [
        "",
        "<!DOCTYPE html>",
        '<!DOCTYPE html SYSTEM "about:legacy-compat">',
        '<!DOCTYPE html PUBLIC "-//A//EN" "a.dtd">',
    ],
)
async def test_the_doctype_is_the_authored_one(renderer, site, doctype):
    snapshot = await renderer.render(site.add("/", f"{doctype}<p>Text"))
    assert snapshot.html.startswith(f"{doctype}<html>")


async def test_the_only_charset_is_utf_8_and_comes_first(renderer, site):
    head = '<title>Café</title><meta http-equiv=Content-Type content="text/html; charset=latin1"><meta charset=latin1>'
    page = f"{head}<p>Crème<script>document.body.append('\\ud800')</script>".encode("latin1")
    snapshot = await renderer.render(site.add("/", page))
    assert '<head><meta charset="utf-8"><title>Café</title></head>' in snapshot.html
    assert "Crème" in snapshot.html
    assert "\ufffd" in snapshot.html


async def test_a_plain_page_comes_back_without_a_trace(renderer, site):
    body = '<p class="a">One &amp; two</p><!-- note --><noscript><img src="a.png?b&amp;c"></noscript><pre>\n\nx</pre>'
    snapshot = await renderer.render(site.page(body, head="<style>/* kept */ p { -moz-x: 1 }</style>"))
    head = '<meta charset="utf-8"><title>Test</title><style>/* kept */ p { -moz-x: 1 }</style>'
    assert snapshot.html == f"<!DOCTYPE html><html><head>{head}</head><body>{body}</body></html>"
    assert snapshot.text_length == len("One & two x")


async def test_instructions_are_applied_and_removed_wherever_they_stand(renderer, site):
    body = '<p>Gone</p><meta name="Prerender-Status-Code" content="410"><meta name="description" content="About">'
    snapshot = await renderer.render(site.page(body))
    assert (snapshot.status, snapshot.description) == (410, "About")
    assert "410" not in snapshot.html
    assert 'content="About"' in snapshot.html


async def test_taking_a_snapshot_neither_changes_the_page_nor_runs_its_code(renderer, site):
    script = """window.calls = [];
      if (!document.customElementRegistry) window.CustomElementRegistry = function () { return customElements };
      customElements.define('x-a', class extends HTMLElement {
        static observedAttributes = ['data-sf-host'];
        constructor() { super(); calls.push('made'); this.attachShadow({mode: 'open'}).innerHTML = '<slot></slot>' }
        attributeChangedCallback() { calls.push('changed') }
      });
      const customElementRegistry = new CustomElementRegistry();
      customElementRegistry.define('x-b', class extends HTMLElement { constructor() { super(); calls.push('made') } });
      document.querySelector('p').attachShadow({mode: 'open', customElementRegistry}).innerHTML = '<x-b>Own</x-b>';
      for (const name of ['remove', 'setAttribute', 'append', 'replaceChildren']) {
        Element.prototype[name] = () => calls.push(name);
      }
      Object.defineProperty(document.querySelector('input'), 'value', {get: () => calls.push('value')});
      new MutationObserver(() => calls.push('mutated'))
        .observe(document, {subtree: true, childList: true, attributes: true, characterData: true});"""
    async with renderer.open(
        site.page("<x-a>Text</x-a><p></p><input><div id=intercom-container></div>", script=script)
    ) as page:
        await page.evaluate("calls.length = 0")
        first, second = await page.snapshot(), await page.snapshot()
        assert await page.evaluate("calls") == []
    assert first.html == second.html
    assert "Text</slot>" in first.html
    assert "Own</x-b>" in first.html


async def test_names_that_hide_dom_members_do_no_harm(renderer, site):
    names = [
        "attributes",
        "remove",
        "getAttribute",
        "removeAttribute",
        "matches",
        "localName",
        "childNodes",
        "nodeType",
    ]
    form = f"<form onsubmit=send() action=javascript:send()>{''.join(f'<input name={name}>' for name in names)}</form>"
    images = "".join(f"<img name={name}>" for name in ["createElement", "documentElement", "title", "cloneNode"])
    snapshot = await renderer.render(site.page(form + images + PROSE))
    assert "<form><input" in snapshot.html
    assert snapshot.title == "Test"


STYLES = {
    "inserted into an empty style": ("<style></style>", "sheet.insertRule('p { color: red }')"),
    "added after an unclosed rule": ("<style>p { order: 1</style>", "sheet.insertRule('p { color: red }', 1)"),
    "deleted": ("<style>p { color: red } p { order: 1 }</style>", "sheet.deleteRule(0)"),
    "edited": ("<style>@media all { p { order: 1 } }</style>", "sheet.cssRules[0].cssRules[0].style.color = 'red'"),
    "disabled": ("<style>p { color: red }</style>", "sheet.disabled = true"),
    "given other media": ("<style media=print>p { color: red }</style>", "sheet.media.mediaText = 'screen'"),
    "added to a link": ("<link rel=stylesheet href=/css/a.css>", "sheet.insertRule('p { color: red }', 2)"),
    "deleted from a link": ("<link rel=stylesheet href=/css/a.css>", "sheet.deleteRule(0)"),
    "beside a shorthand with a variable": (
        "<style>b {} p { --ink: red; background: var(--ink); background-size: cover }</style>",
        "sheet.deleteRule(0); sheet.insertRule('p { border: 1px solid var(--ink); border-top-width: 4px }')",
    ),
    "adopted, after a style in the body": (
        "",
        """document.body.append(make('style', 'p { color: blue }'));
        document.adoptedStyleSheets = [{}, {media: 'print'}, {disabled: true}].map((options, i) => {
          const made = new CSSStyleSheet(options);
          made.replaceSync(`p { color: red; order: ${i + 1} }`); return made })""",
    ),
}


@pytest.mark.parametrize("case", STYLES)
async def test_rules_changed_by_script_are_written_out(renderer, site, case):
    head, script = STYLES[case]
    site.add("/css/a.css", "p { order: 1 } p { background: url(dot.png) }")
    url = site.page("<p>Text</p>", head=head, script=f"{MAKE} const [sheet] = document.styleSheets; {script}")
    assert await differences(renderer, site, await visit(renderer, url)) == []


async def test_a_sheet_that_was_only_read_stays_as_authored(renderer, site):
    site.add("/a.css", "p { order: 1 }")
    head = '<link rel="stylesheet" href="/a.css"><style>p{-moz-x:1}</style>'
    url = site.page("<p>Text</p>", head=head, script="for (const sheet of document.styleSheets) sheet.cssRules.length")
    assert f"{head}</head>" in (await renderer.render(url)).html


async def test_a_meta_policy_admits_the_styles_that_were_written_out(renderer, site):
    site.add("/a.css", "p { order: 1 }")
    head = """<meta http-equiv=Content-Security-Policy content="default-src 'nonce-a'; script-src 'unsafe-inline'">
      <link rel=stylesheet nonce=a href=/a.css>"""
    script = """document.styleSheets[0].insertRule('p { color: red }', 1);
      document.querySelector('p').style.padding = '4px'"""
    original = await visit(renderer, site.page("<p>Text</p>", head=head, script=script))
    assert "default-src 'nonce-a'" in original.html
    assert await differences(renderer, site, original) == []


async def test_text_never_turns_into_markup(renderer, site):
    data = {"a": "</script><h1>out</h1>", "b": "<!--<script>"}
    script = f"""{MAKE} const out = (name) => `<\\/${{name}}><h1>out</h1>`;
      const block = make('script', {json.dumps(json.dumps(data)).replace("<", chr(92) + "x3c")});
      block.type = 'application/ld+json';
      document.body.append(block, make('style', `p::after {{ content: "${{out('STYLE')}}" }}`),
        ...['noscript', 'iframe', 'textarea'].map((name) => make(name, out(name))),
        document.createComment('--><h1>out</h1>'), make('p', 'End'));"""
    url = site.page(script=script)
    probe = """[document.querySelectorAll('h1').length, JSON.parse(document.querySelector('script').text),
      getComputedStyle(document.querySelector('p'), '::after').content]"""
    html = (await renderer.render(url)).html
    assert await evaluate_served(renderer, site, url, html, probe) == [0, data, '"</STYLE><h1>out</h1>"']


async def test_form_state_is_written_out(renderer, site):
    body = """<input value=old><textarea>old</textarea><input type=checkbox checked><input type=radio>
      <select multiple><option selected>a<option>b<option>c</select>"""
    script = """const [text, area, box, radio, list] = document.querySelectorAll('input, textarea, select');
      text.value = ''; area.value = '\\nnew'; box.checked = false; radio.checked = true;
      for (const option of list.options) option.selected = !option.selected;"""
    url = site.page(body, script=script)
    probe = """[...document.querySelectorAll('input, textarea, option')]
      .map((field) => field.selected ?? (/text/.test(field.type) ? field.value : field.checked))"""
    html = (await renderer.render(url)).html
    assert await evaluate_served(renderer, site, url, html, probe) == ["", "\nnew", False, True, False, True, True]


async def test_secrets_are_left_out(renderer, site):
    body = """<input type=PASSWORD value=secret><input id=shown autocomplete=current-password><input type=file>
      <input type=hidden name=csrfmiddlewaretoken value=secret><x-field type=password value=secret></x-field>
      <template><input type=password value=secret></template><input type=hidden name=product value=17>"""
    script = """shown.value = 'secret'; const files = new DataTransfer();
      files.items.add(new File([], 'secret')); document.querySelector('[type=file]').files = files.files;"""
    snapshot = await renderer.render(site.page(body, head="<meta name=csrf-token content=secret>", script=script))
    assert "secret" not in snapshot.html
    assert 'value="17"' in snapshot.html


SCRIPTED = """<script type=" Text/JavaScript ">/*run*/</script><script type=module>/*run*/</script>
  <script type=importmap>{"imports": {"run": "/run.js"}}</script><script type=speculationrules>{"run": []}</script>
  <link rel=modulepreload href=/run.js><svg><script>/*run*/</script><a xlink:href="javascript:run()"></a></svg>
  <b onclick=run() onfocusin=run() online=yes>Text</b><a href="&#9;java&#10;script:run()">Link</a>
  <template><template><script>/*run*/</script><b onclick=run()></b></template></template>
  <iframe srcdoc="<p onclick=run()>Framed</p><script>/*run*/</script>"></iframe>
  <script type=application/ld+json>{"kept": 1}</script><script type=text/template><b onclick="data()"></script>"""


async def test_all_that_executes_is_stripped_and_data_stays(renderer, site):
    site.add("/run.js")
    html = (await renderer.render(site.page(SCRIPTED))).html
    assert "run" not in html
    for kept in ('{"kept": 1}', '<b onclick="data()">', 'online="yes"', "Framed"):
        assert kept in html


async def test_scripts_can_be_kept(renderer, site):
    site.add("/run.js")
    html = (await renderer.render(site.page(SCRIPTED), config=KEEP_SCRIPTS)).html
    assert html.count("run") == SCRIPTED.count("run")


@pytest.mark.parametrize(("policies", "frame_survives"), [("", True), ("; trusted-types 'none'", False)])
async def test_trusted_types_do_not_stop_the_snapshot(renderer, site, policies, frame_survives):
    site.add("/run.js")
    headers = {"Content-Security-Policy": f"require-trusted-types-for 'script'{policies}"}
    options = {"post_process": {"prune_unmatched_css": True, "strip_blocked_resources": True}}
    url = site.page(SCRIPTED + "<noscript><p>Off</p></noscript>", headers=headers)
    html = (await renderer.render(url, config=options)).html
    assert "run" not in html
    assert "<noscript><p>Off</p></noscript>" in html
    assert ("Framed" in html) == frame_survives


async def test_overlays_go_with_their_scroll_lock_and_policies_stay(renderer, site):
    body = """<div id=ot-sdk-cookie-policy class=cookie-banner><table><tr><td>Our cookies</table></div>
      <div id=onetrust-consent-sdk>Overlay</div><div class=crisp-client>Overlay</div><div id=usercentrics-root></div>"""
    script = """document.getElementById('usercentrics-root').attachShadow({mode: 'open'}).innerHTML = 'Overlay';
      document.body.style.cssText = 'overflow: hidden; color: red';
      document.documentElement.className = 'a no-scroll'"""
    url = site.page(body, head="<style>.no-scroll { overflow: hidden }</style>", script=script)
    html = (await renderer.render(url)).html
    assert "Overlay" not in html
    assert "Our cookies" in html
    assert '<html class="a">' in html
    assert '<body style="color: red;">' in html
    kept = await renderer.render(url, config={"post_process": {"remove_overlays": False}})
    assert kept.html.count("Overlay") == 3


MISNESTED = {
    "a block in a paragraph": "make('p', 'a', make('span', make('div', 'b')), make('ul', make('li', 'c')), 'd')",
    "a link in a link": "make('a', 'a', make('a', 'b'), 'c')",
    "a button in a button": "make('button', 'a', make('button', 'b'), 'c')",
    "a heading in a heading": "make('h1', 'a', make('h2', 'b'), 'c')",
    "an item in an item": "make('li', 'a', make('div', make('li', 'b')), 'c')",
    "a form in a form": "make('form', 'a', make('form', 'b'), 'c')",
    "rows without a group": "make('table', make('tr', make('td', 'a')), make('tr', make('td', 'b')))",
    "a wrapper around rows": "make('table', make('tbody', make('x-row', make('tr', make('td', 'a')))))",
    "cells without a table": "make('div', make('td', 'a'), make('td', 'b'))",
}


@pytest.mark.parametrize("case", MISNESTED)
async def test_trees_that_markup_cannot_describe_look_the_same(renderer, site, case):
    css = """p, a, form, li, td { padding: 3px; color: red } p > ul, a > a, table > tr { color: teal }
      x-row { display: contents } tbody > tr { font-size: 30px }"""
    url = site.page(head=f"<style>{css}</style>", script=f"{MAKE} document.body.append({MISNESTED[case]})")
    assert await differences(renderer, site, await visit(renderer, url)) == []


async def test_a_stray_element_does_not_end_the_head(renderer, site):
    script = f"{MAKE} document.head.prepend(make('div', 'Tracker'))"
    url = site.page(PROSE, head="<link rel=canonical href=/a>", script=script)
    html = (await renderer.render(url)).html
    assert (
        await evaluate_served(renderer, site, url, html, "document.querySelector('link').parentNode.localName")
        == "head"
    )


@pytest.mark.parametrize(("head", "target"), [("", "/shop/b"), ("<base href=../docs/>", "/docs/b")])
async def test_with_a_base_links_resolve_as_they_did(renderer, site, other_site, head, target):
    url = site.page("<a href=b>One</a><a href=?c>Two</a>", head=head, path="/shop/a")
    html = (await renderer.render(url, config={"post_process": {"base": True}})).html
    links = "[...document.links].map((link) => link.href)"
    async with renderer.open(url) as page:
        expected = await page.evaluate(links)
    assert expected[0] == site.url + target
    assert await evaluate_served(renderer, other_site, other_site.url + "/x/y", html, links) == expected


async def test_a_sheet_loaded_before_a_route_change_is_still_found(renderer, site):
    site.add("/shop/a.css", "p { order: 1 }")
    script = "onload = () => history.replaceState(null, '', 'shelf/b')"
    url = site.page(PROSE, head="<link rel=stylesheet href=a.css>", script=script, path="/shop/a")
    html = (await renderer.render(url, config={"post_process": {"base": True}})).html
    assert f'<base href="{site.url}/shop/shelf/b">' in html
    assert 'href="/shop/a.css"' in html
