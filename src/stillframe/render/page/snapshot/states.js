// Without scripts no custom element is defined, and pages often hide those that are not. The
// states that scripts gave elements become an attribute, and selectors ask for that instead.

const SCRIPTED_STATE = /:defined(?![\w-])|:state\(/i;

/**
 * @param {Draft} draft
 * @param {Node[]} roots
 */
function freezeElementStates(draft, roots) {
  // In the inert copy, every custom element is undefined.
  const elements = selectIn(roots, ":not(:defined)").flatMap((copy) => {
    const live = draft.originalOf(copy);
    return live && dom.matches(live, ":defined") ? [{ live, copy }] : [];
  });
  if (!elements.length) return;

  /** @type {Map<string, string>} */
  const replacements = new dom.Map();
  /** @param {string} pseudo */
  const replacement = (pseudo) =>
    memoized(replacements, pseudo, () => {
      const matching = elements.filter(({ live }) => matchesSafely(live, pseudo));
      return `:is(${pseudo},${markElements(draft, matching.map(({ copy }) => copy))})`;
    });
  const tokens = new RegExp(`${CSS_STRING}|\\\\[^]|(:defined(?![\\w-])|:state\\([^)]*\\))`, "gi");
  /** @param {string} text */
  const rewrite = (text) => text.replace(tokens, (token, pseudo) => (pseudo ? replacement(pseudo) : token));

  for (const style of selectIn(roots, "style")) {
    const text = dom.text(style);
    if (SCRIPTED_STATE.test(text)) writeText(style, rewrite(text));
  }
  let unreachable = false;
  for (const entry of draft.trees.flatMap((tree) => tree.owned)) {
    if (dom.name(entry.copy) !== "link" || entry.sheet.disabled) continue;
    if (!roots.some((root) => dom.contains(root, entry.copy))) continue;
    const text = readSheet(entry);
    if (text === null || (SCRIPTED_STATE.test(text) && !rewriteSheet(draft, entry, rewrite(text)))) unreachable = true;
  }
  if (unreachable) keepVisible(draft, elements);
}

/**
 * A sheet that cannot be rewritten may hide undefined elements, so those that show are held as they are.
 * @param {Draft} draft
 * @param {{live: Element, copy: Element}[]} elements
 */
function keepVisible(draft, elements) {
  /** @type {Map<string, Element[]>} */
  const groups = new dom.Map();
  for (const { live, copy } of elements) {
    if (!dom.contains(document, live)) continue;
    const { display, visibility, opacity } = dom.computedStyle(live);
    if (display === "none" || visibility !== "visible") continue;
    memoized(groups, `display:${display};visibility:visible;opacity:${opacity}`, () => []).push(copy);
  }
  const css = [...groups].map(([body, copies]) => `${markElements(draft, copies)}:not(:defined,#_){${body}}`);
  if (css.length) dom.appendChild(draft.head(), draft.create("style", css.join("")));
}
