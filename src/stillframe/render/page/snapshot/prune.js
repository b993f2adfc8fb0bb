// Deletes the style rules that nothing in the snapshot can match. Every doubt keeps a rule.

/**
 * @param {Draft} draft
 * @param {Node[]} roots
 */
function pruneStyles(draft, roots) {
  const styles = selectIn(roots, "style").filter(holdsCss);
  // For a reader without scripts, noscript content is part of the page, right where it stands.
  const visitors = [];
  const parsed = selectIn(roots, "noscript").map((noscript) => ({ noscript, template: draft.parseNoscript(noscript) }));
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
    // Most selectors have no list, function, string or escape, and most dead ones miss a class.
    if (/^[\w\s.#>+~:*-]+$/.test(selectors)) {
      const classes = selectors.match(/\.-?[a-z_][\w-]*/gi) ?? [];
      for (let i = 0; i < classes.length; i++) if (!this.index.find(".", classes[i].slice(1)).length) return false;
    }
    return parseSelectors(selectors).some((complex) => {
      const widened = widenSelector(complex);
      if (!widened) return true;
      const text = printSelector(widened);
      let answer = this.answers.get(text);
      if (answer === undefined) {
        try {
          answer = !this.index.lacks(widened) && this.search(widened, text);
        } catch {
          answer = true;
        }
        this.answers.set(text, answer);
      }
      return answer;
    });
  }

  /**
   * Starts from the compound with the least work behind it, so that neither `.rare div` nor
   * `#app .rare` costs a pass over the page.
   * @param {Compound[]} complex
   * @param {string} text
   */
  search(complex, text) {
    const last = complex.length - 1;
    let start = last;
    let candidates = this.index.candidates(complex[last].parts);
    if (!candidates.length) return false;
    if (dom.matches(candidates[0], text)) return true;
    for (let i = 0, least = candidates.length; i < last && least > 4; i++) {
      const anchors = this.index.candidates(complex[i].parts);
      if (anchors.length >= least) continue;
      // The browser visits about ten elements in the time a script takes to ask about one.
      const cost = anchors.length + this.subtreeSize(anchors) / 10;
      if (cost < least) [start, candidates, least] = [i, anchors, cost];
    }
    const prefix = start === last ? text : printSelector(complex.slice(0, start + 1));
    const rest = complex.slice(start + 1);
    return candidates.some((element) => dom.matches(element, prefix) && continuesFrom(element, rest));
  }

  /** @param {Element[]} elements */
  subtreeSize(elements) {
    return memoized(this.subtreeSizes, elements, () =>
      elements.reduce((sum, element) => sum + dom.queryElement(element, "*").length, 0),
    );
  }
}

/**
 * Whether the rest of a selector finds an element, going on from this one.
 * @param {Element} element
 * @param {Compound[]} rest
 * @returns {boolean}
 */
function continuesFrom(element, rest) {
  return !rest.length || dom.matches(element, `:has(${printSelector(rest)})`);
}

/**
 * A selector that matches wherever the given one ever could, or null if there is no telling.
 * @param {Compound[]} complex
 */
function widenSelector(complex) {
  /** @type {Compound[]} */
  let widened = [];
  for (const { combinator, parts } of complex) {
    const kept = [];
    let outside = false;
    let ended = false;
    for (const part of parts) {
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
