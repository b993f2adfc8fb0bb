// Makes a selector match in the snapshot what it matched in the page. Moving elements breaks child
// and sibling combinators, and gives others new ancestors. Instead of reasoning about each case,
// the browser is asked on both sides, and the elements on which the answers differ are marked.

const POSITIONAL_PSEUDO = /:(first-|last-|only-|nth-|empty|has\()|\([^)]*[\w\])*]\s*[\s>+~]\s*[\w.#[:*]/i;

/**
 * Whether where an element stands, and not just what it is, decides if a selector matches it.
 * @param {Compound[]} complex
 */
function dependsOnPosition(complex) {
  return complex.length > 1 || complex[0].parts.some((part) => part.kind === ":" && POSITIONAL_PSEUDO.test(part.text));
}

/**
 * Marks the copies and returns the attribute selector that finds them.
 * @param {Draft} draft
 * @param {Element[]} copies
 */
function markElements(draft, copies) {
  const word = `m${(draft.marks++).toString(36)}`;
  for (const copy of copies) addWord(copy, "data-sf-mark", word);
  return `[data-sf-mark~=${word}]`;
}

/**
 * A selector for exactly these copies, with the specificity of another.
 * @param {Draft} draft
 * @param {Element[]} copies
 * @param {string} model
 */
function pinSelector(draft, copies, model) {
  return `:where(${markElements(draft, copies)}):is(*,${model})`;
}

/**
 * @param {Draft} draft
 * @param {string} original The selector as the page had it, without a pseudo-element.
 * @param {string} written The selector as the snapshot would have it.
 * @param {Element[]} copies The elements on which the two could differ.
 * @param {(copy: Element) => boolean} inReach Whether the rule's sheet applied to an element at all.
 * @returns {string[]} Selectors that together match what the original did.
 */
function reconcileSelector(draft, original, written, copies, inReach) {
  const lost = [];
  const gained = [];
  // The copy is detached, so it has no :root.
  const probe = written.replace(/:root(?![\w-])/gi, ":is(html)");
  try {
    for (const copy of copies) {
      const live = draft.originalOf(copy);
      const wanted = live !== undefined && inReach(copy) && dom.matches(live, original);
      if (wanted === dom.matches(copy, probe)) continue;
      if (wanted) lost.push(copy);
      else gained.push(copy);
    }
  } catch {
    return [written];
  }
  const selectors = [gained.length ? `${written}:where(:not(${markElements(draft, gained)}))` : written];
  if (lost.length) selectors.push(pinSelector(draft, lost, original));
  return selectors;
}

/**
 * The selector for a rule with ::part(), which reaches into hosts and through their exportparts.
 * @param {Draft} draft
 * @param {FlatTree[]} hosts The flattened roots of the elements that the rule's sheet applies to.
 * @param {Map<Element, FlatTree>} treeOf Every flattened root, by its host.
 * @param {Compound[]} subject
 * @param {SimpleSelector[]} tail Starts with the ::part().
 */
function partSelector(draft, hosts, treeOf, subject, tail) {
  const selector = printSelector(subject);
  const wanted = splitWords(tail[0].argument).map(unescapeCss);
  const copies = [];
  for (const tree of hosts) {
    if (!matchesSafely(tree.host, selector)) continue;
    for (const { element, names } of exposedParts(tree, treeOf)) {
      const copy = draft.copyOf(element);
      if (copy && wanted.every((name) => names.includes(name))) copies.push(copy);
    }
  }
  return copies.length ? pinSelector(draft, copies, selector) + printParts(tail.slice(1)) : null;
}

/**
 * @param {FlatTree} tree
 * @param {Map<Element, FlatTree>} treeOf
 * @returns {{element: Element, names: string[]}[]}
 */
function exposedParts(tree, treeOf) {
  const parts = [];
  for (const element of selectAll(tree.live, "[part], [exportparts]")) {
    parts.push({ element, names: splitWords(dom.get(element, "part")) });
    const inner = treeOf.get(element);
    const exported = dom.get(element, "exportparts");
    if (!inner || !exported) continue;
    const mappings = exported.split(",").map((mapping) => mapping.split(":").map(trimSpace));
    for (const part of exposedParts(inner, treeOf)) {
      const names = mappings.filter(([from]) => part.names.includes(from)).map(([from, to]) => to ?? from);
      parts.push({ element: part.element, names });
    }
  }
  return parts;
}
