// Rebuilds the cascade of shadow DOM with layers, which order rules the way trees did: the outer
// tree wins whatever the specificity, and the inner one wins where both say !important.
//
//   sf-below   :host and ::slotted rules for the page's own elements, which any page rule beats
//   (the page's layers)
//   sf.reset   takes shadow content back to the browser's defaults
//   sf.host, sf.slotted, sf.own, sf.part, sf.page-part
//   (the page's unlayered rules, which one heavy rule makes shadow content skip)
//
// None of this needs to read the page's sheets, which may come from another origin.

// "revert" would also discard what attributes say about these, such as an SVG path's geometry.
const STYLED_BY_ATTRIBUTES =
  "svg,svg *,math,math *,img,video,canvas,iframe,table,td,th,hr,font,textarea," +
  ":is(ol,ul,li):is([type],[value],[start])," +
  "[hidden],[width],[height],[align],[valign],[bgcolor],[dir],[lang],[contenteditable],[draggable]";
const RESET_PSEUDO_ELEMENTS = "before after marker placeholder first-letter file-selector-button backdrop";
const OUTWEIGHS_PAGE = ":not(#_#_#_#_#_#_)";

/**
 * Writes the styles of flattened roots, and mends the page's own after elements have moved.
 * @param {Draft} draft
 * @param {FlatTree[]} trees
 * @param {ScopedSheet[]} sheets
 */
function restoreCascade(draft, trees, sheets) {
  const index = new ElementIndex([draft.root]);
  const treeOf = new dom.Map(trees.map((tree) => [tree.host, tree]));
  const scoped = sheets.map((sheet) => new ComponentScoper(draft, index, treeOf, sheet).run());
  /** @type {(tier: Tier) => string} */
  const tier = (name) => scoped.map((css) => css[name] ?? "").join("");
  /** @type {(name: string, css: string) => string} */
  const layer = (name, css) => css && `@layer ${name}{${css}}`;
  const standIns = standInCss(draft);
  const below = layer("tag", standIns) + layer("host", tier("pageHost")) + layer("slotted", tier("pageSlotted"));
  /** @type {Tier[]} */
  const tiers = ["host", "slotted", "own", "part"];
  const inside = tiers.map((name) => layer(name, tier(name))).join("");
  const page = mendPageSheets(draft, index, treeOf, inside);

  if (below) dom.prepend(draft.head(), draft.create("style", layer("sf-below", below)));
  if (!trees.length) return;
  /** @type {(subject: string) => string} */
  const pseudos = (subject) => splitWords(RESET_PSEUDO_ELEMENTS).map((name) => `${subject}::${name}`).join();
  const reset = `[data-sf]:not(${STYLED_BY_ATTRIBUTES}),${pseudos("[data-sf]")}{all:revert}`;
  const heavy = `[data-sf]${OUTWEIGHS_PAGE}`;
  const skip = `${heavy}{all:revert-layer}`;
  const css =
    // Elements that the reset spares skip the page's layers one by one instead.
    [...page.layers].map((name) => layer(name, skip)).join("") +
    layer("sf", layer("reset", reset) + layer("tag", standIns) + inside + layer("page-part", page.parts)) +
    `${heavy},${pseudos(heavy)}{all:revert-layer}`;
  // Layers rank in the order in which they are first named.
  dom.appendChild(page.layersInBody ? (draft.body() ?? draft.root) : draft.head(), draft.create("style", css));
}

/**
 * @param {Draft} draft
 * @param {ElementIndex} index
 * @param {Map<Element, FlatTree>} treeOf
 * @param {string} componentCss
 */
function mendPageSheets(draft, index, treeOf, componentCss) {
  // A sheet that cannot be read most likely keeps its element rules in a layer of this name.
  const found = { parts: "", layers: new dom.Set(["base"]), layersInBody: false };
  const hosts = [...treeOf.values()].filter((tree) => !tree.outer.outer);
  const mend = pageRuleMender(draft, index, componentCss);
  for (const entry of draft.page.owned) {
    const text = entry.sheet.disabled ? null : readSheet(entry);
    if (!text) continue;
    const rules = unnestCss(parseCss(text));
    if (/@layer/i.test(text)) {
      collectLayers(rules, "", found.layers);
      found.layersInBody ||= !dom.contains(draft.head(), entry.copy);
    }
    if (/::part\(/i.test(text)) {
      const { part } = sortIntoTiers(rules, (rule) => {
        if (!isStyleRule(rule) || !/::part\(/i.test(rule.prelude)) return {};
        const selectors = parseSelectors(rule.prelude)
          .map(splitPseudoElement)
          .map(({ subject, tail }) => tail[0]?.name === "part" && partSelector(draft, hosts, treeOf, subject, tail))
          .filter(Boolean);
        return selectors.length ? { part: `${selectors.join()}{${rule.body}}` } : {};
      });
      const { mediaText } = entry.sheet.media;
      if (part) found.parts += mediaText ? `@media ${mediaText}{${part}}` : part;
    }
    const mended = mendRules(rules, mend);
    if (mended.length && !rewriteSheet(draft, entry, printCss(rules))) {
      // The link has to stay, so rules can only be added after it.
      dom.after(entry.copy, styleFor(draft, entry.sheet, printCss(mended)));
    }
  }
  return found;
}

/**
 * @param {CssRule[]} rules
 * @param {string} prefix
 * @param {Set<string>} names
 */
function collectLayers(rules, prefix, names) {
  for (const { prelude, rules: inner } of rules) {
    if (!inner || /^@layer$/i.test(prelude)) continue;
    const name = /^@layer\s+(.+)/i.exec(prelude)?.[1];
    if (name) names.add(prefix + name);
    collectLayers(inner, name ? `${prefix}${name}.` : prefix, names);
  }
}

/**
 * Mends selectors in place.
 * @param {CssRule[]} rules
 * @param {(rule: CssRule) => string} mend
 * @returns {CssRule[]} The rules that changed, inside their grouping rules.
 */
function mendRules(rules, mend) {
  const changed = [];
  for (const rule of rules) {
    if (rule.rules) {
      const inner = /^@scope/i.test(rule.prelude) ? [] : mendRules(rule.rules, mend);
      if (inner.length) changed.push({ ...rule, rules: inner });
    } else if (isStyleRule(rule)) {
      const before = rule.prelude;
      rule.prelude = mend(rule);
      if (rule.prelude !== before) changed.push(rule);
    }
  }
  return changed;
}

/**
 * @param {Draft} draft
 * @param {ElementIndex} index
 * @param {string} componentCss
 * @returns {(rule: CssRule) => string} Gives the selector that a page rule needs in the snapshot.
 */
function pageRuleMender(draft, index, componentCss) {
  /** @type {Set<Element> | undefined} */
  let moved;
  /** @type {Set<string> | undefined} */
  let variables;
  const inPage = (/** @type {Element} */ copy) => dom.get(copy, "data-sf") === null;

  function findMoved() {
    /** @type {Set<Element>} */
    const elements = new dom.Set();
    for (const element of draft.rearranged) {
      if (elements.has(element) || !inPage(element)) continue;
      elements.add(element);
      for (const inner of selectAll(element, ":not([data-sf], applet)")) elements.add(inner);
    }
    return elements;
  }

  /**
   * The reset stops neither !important nor custom properties.
   * @param {string} body
   */
  function passesReset(body) {
    if (/!\s*important/i.test(body)) return true;
    const declared = body.match(/--[\w-]+(?=\s*:)/g);
    return declared?.some((name) => (variables ??= new dom.Set(componentCss.match(/--[\w-]+/g))).has(name)) ?? false;
  }

  return ({ prelude, body }) => {
    let changed = false;
    const selectors = parseSelectors(prelude).flatMap((complex) => {
      const { subject, tail } = splitPseudoElement(complex);
      const { parts } = subject[subject.length - 1];
      const unchanged = [printSelector(complex)];
      const elsewhere = /^(part|slotted)$/.test(tail[0]?.name) || /^:(root|host)/i.test(parts[0]?.text);
      if (elsewhere || index.lacks(subject)) return unchanged;
      const original = printSelector(subject);
      let written = original;
      const candidates = () => index.candidates(parts);
      const leaks = () => candidates().some((copy) => !inPage(copy) && matchesSafely(copy, original));
      if (passesReset(body ?? "") && leaks()) written += ":where(:not([data-sf]))";
      let result = [written];
      if (dependsOnPosition(subject) || draft.standIns.length) {
        const elements = (moved ??= findMoved());
        // :has() looks down, so it can change for an element that stayed where it was.
        const affected = /:has\(/i.test(original) ? inPage : (/** @type {Element} */ copy) => elements.has(copy);
        const copies = [...candidates(), ...draft.standIns].filter(affected);
        result = reconcileSelector(draft, original, written, copies, inPage);
      }
      if (result.length === 1 && result[0] === original) return unchanged;
      changed = true;
      return result.map((selector) => selector + printParts(tail));
    });
    return changed ? selectors.join() : prelude;
  };
}
