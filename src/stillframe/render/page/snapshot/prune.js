// Deletes the style rules that nothing in the snapshot can match. Every doubt keeps a rule.

/**
 * @param {Draft} draft
 * @param {Node[]} roots
 */
function pruneStyles(draft, roots) {
  const styles = selectIn(roots, "style").filter(holdsCss);
  // For a reader without scripts, noscript content is part of the page, right where it stands.
  const visitors = [];
  const noscripts = selectIn(roots, "noscript");
  const parsed = noscripts.map((noscript) => ({ noscript, template: draft.parseNoscript(noscript) }));
  if (parsed.some(({ template }) => !template)) return;
  for (const { noscript, template } of parsed) {
    for (const child of selectAll(/** @type {HTMLTemplateElement} */ (template).content, ":not(* *)")) {
      dom.appendChild(noscript, child);
      visitors.push(child);
    }
  }
  const probe = new SelectorProbe(roots);
  for (const style of styles) {
    const text = dom.text(style);
    // A default namespace changes what type selectors mean.
    if (/@namespace/i.test(text)) continue;
    const pruned = printCss(pruneRules(parseCss(text), probe));
    if (pruned.length < text.length) writeText(style, pruned);
  }
  for (const child of visitors) dom.remove(child);
}

/**
 * Grouping rules stay even when emptied: a layer's place in the cascade depends on it.
 * @param {CssRule[]} rules
 * @param {SelectorProbe} probe
 */
function pruneRules(rules, probe) {
  return rules.filter((rule) => {
    if (isStyleRule(rule) && !probe.mayMatch(rule.prelude)) {
      // A nested rule can match without its parent, as in :not(&).
      if (!rule.rules || !/@layer|\([^{}]*&/i.test(printCss(rule.rules))) return false;
    }
    rule.rules &&= pruneRules(rule.rules, probe);
    return true;
  });
}

class SelectorProbe {
  /** @param {Node[]} roots */
  constructor(roots) {
    this.index = new ElementIndex(roots);
    /** @type {Map<string, boolean>} */
    this.answers = new dom.Map();
    /** @type {Map<Element[], number>} */
    this.subtreeSizes = new dom.Map();
  }

  /** @param {string} selectors */
  mayMatch(selectors) {
    // Most selectors have no list, function, string or escape, and their classes settle the matter.
    if (/^[\w\s.#>+~:*-]+$/.test(selectors)) {
      const classes = selectors.match(/\.-?[a-z_][\w-]*/gi) ?? [];
      for (let i = 0; i < classes.length; i++) if (!this.index.find(".", classes[i].slice(1)).length) return false;
      if (classes[0] === selectors) return true;
    }
    const list = parseSelectors(selectors);
    for (let i = 0; i < list.length; i++) {
      const widened = widenSelector(list[i]);
      if (!widened || (!this.index.lacks(widened) && this.search(widened))) return true;
    }
    return false;
  }

  /**
   * Starts from the compound with the least work behind it, so that neither `.rare div` nor
   * `#app .rare` costs a pass over the page.
   * @param {Compound[]} complex
   */
  search(complex) {
    const last = complex.length - 1;
    let start = last;
    let candidates = this.index.candidates(complex[last].parts);
    for (let i = 0, least = candidates.length; i < last && least > 4; i++) {
      const anchors = this.index.candidates(complex[i].parts);
      if (anchors.length >= least) continue;
      // The browser visits about ten elements in the time a script takes to ask about one.
      const cost = anchors.length + this.subtreeSize(anchors) / 10;
      if (cost >= least) continue;
      start = i;
      candidates = anchors;
      least = cost;
    }
    if (!candidates.length) return false;
    const text =
      start === last
        ? printSelector(complex)
        : `${printSelector(complex.slice(0, start + 1))}:has(${printSelector(complex.slice(start + 1))})`;
    let answer = this.answers.get(text);
    if (answer === undefined) this.answers.set(text, (answer = anyMatches(candidates, text)));
    return answer;
  }

  /** @param {Element[]} elements */
  subtreeSize(elements) {
    return memoized(this.subtreeSizes, elements, () => {
      let size = 0;
      for (const element of elements) size += dom.queryElement(element, "*").length;
      return size;
    });
  }
}

/**
 * True as well for a selector that this browser rejects, since another may know it.
 * @param {Element[]} elements
 * @param {string} selector
 */
function anyMatches(elements, selector) {
  try {
    for (let i = 0; i < elements.length; i++) if (dom.matches(elements[i], selector)) return true;
    return false;
  } catch {
    return true;
  }
}

/**
 * A selector that matches wherever the given one ever could, or null if there is no telling.
 * @param {Compound[]} complex
 */
function widenSelector(complex) {
  /** @type {Compound[]} */
  let widened = [];
  for (let i = 0; i < complex.length; i++) {
    const { combinator, parts } = complex[i];
    const kept = [];
    let outside = false;
    let ended = false;
    for (let j = 0; j < parts.length; j++) {
      const part = parts[j];
      const { kind } = part;
      if ((ended = kind === "::")) break;
      if (kind === ":" || kind === "&") outside ||= kind === "&" || /host|scope|&/i.test(part.text);
      else if (kind.length === 1 && !".#[*".includes(kind)) return null;
      // A reader can open a details or dialog element without scripts.
      else if (kind !== "[" || !/^\[\s*open\b/i.test(part.text)) kept.push(part);
    }
    if (!parts.length) return null;
    // A host is not in the tree whose styles name it.
    if (outside && !kept.length) widened = [];
    else widened.push({ combinator: widened.length ? combinator : "", parts: kept });
    if (ended) break;
  }
  return widened.length ? widened : null;
}
