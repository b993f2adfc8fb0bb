// Finds layers that lie over the text of the first screen.

const LEAST_COVER = 0.5;

/** @param {Element} element */
function isVeil(element) {
  const { left, right, top, bottom } = element.getBoundingClientRect();
  const width = Math.min(right, innerWidth) - Math.max(left, 0);
  const height = Math.min(bottom, innerHeight) - Math.max(top, 0);
  if (width <= 0 || width * height < LEAST_COVER * innerWidth * innerHeight) return false;
  const style = getComputedStyle(element);
  const alpha = Number(/^rgba\(.*, ([\d.]+)\)$|\/ ([\d.]+)\)$/.exec(style.backgroundColor)?.slice(1).find(Boolean) ?? 1);
  const paints = alpha * Number(style.opacity) >= 0.25 || style.backdropFilter !== 'none';
  return paints && element.checkVisibility({ opacityProperty: true, visibilityProperty: true });
}

/** The outermost positioned element that holds the veil but not the text. @param {Element} veil @param {Element} text */
function layerOf(veil, text) {
  /** @type {Set<Element>} */
  const holders = new Set();
  for (let each = /** @type {Element | null} */ (text); each; each = drawnParent(each)) holders.add(each);
  let layer = null;
  for (let each = /** @type {Element | null} */ (veil); each && !holders.has(each); each = drawnParent(each)) {
    if (/fixed|absolute/.test(getComputedStyle(each).position)) layer = each;
  }
  return layer;
}

/** A selector for this element alone, where its names allow one. @param {Element} element */
function exactSelectorOf(element) {
  const id = attribute(element, 'id');
  const classes = [...element.classList].map((name) => `.${CSS.escape(name)}`).join('');
  const choices = [selectorOf(element), id && `#${CSS.escape(id)}`, classes && element.localName + classes];
  const exact = choices.find((choice) => choice && document.querySelectorAll(choice).length === 1);
  const parent = element.parentElement;
  if (exact || !parent) return exact ?? choices[0];
  return `${selectorOf(parent)} > :nth-child(${[...parent.children].indexOf(element) + 1})`;
}

/** @param {Survey} survey */
function markOverlays(survey) {
  // A hit test passes through what takes no clicks.
  const solid = new CSSStyleSheet();
  solid.replaceSync('* { pointer-events: auto !important }');
  document.adoptedStyleSheets.push(solid);
  /** @type {Map<Element, number>} */
  const covered = new Map();
  for (const [text, box] of survey.onScreen) {
    const root = /** @type {Document | ShadowRoot} */ (text.getRootNode());
    const stack = root.elementsFromPoint(box.x + box.width / 2, Math.min(box.y + box.height / 2, innerHeight - 1));
    const veils = stack.slice(0, Math.max(stack.indexOf(text), 0)).filter(isVeil);
    for (const layer of new Set(veils.map((veil) => layerOf(veil, text)))) {
      if (layer) covered.set(layer, (covered.get(layer) ?? 0) + 1);
    }
  }
  document.adoptedStyleSheets.pop();
  for (const [layer, count] of covered) {
    const others = survey.onScreen.filter(([text]) => !layer.contains(text)).length;
    if (count < others / 2 || layer.closest('main') === layer || layer.querySelector('main')) continue;
    if ([...survey.ignored].some((ignored) => ignored.contains(layer))) continue;
    const context = { ...TOP, place: survey.places.named(0, stepOf(layer), layer) };
    const box = new DOMRect(0, 0, innerWidth, innerHeight);
    const wall = getComputedStyle(layer).position === 'fixed' && !survey.shells.has(layer);
    survey.add('overlay', exactSelectorOf(layer), context, box, wall ? 'wall' : '');
  }
}
