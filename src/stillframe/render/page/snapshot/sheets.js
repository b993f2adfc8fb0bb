// Writes the state of a tree's style sheets into its copy.

/**
 * A sheet beside the style or link element that stands for it in the copy.
 * @typedef {{sheet: CSSStyleSheet, copy: Element}} DraftSheet
 */

/**
 * The sheets of a tree's elements. Must run before any of them leaves the copy.
 * @param {DraftTree} tree
 */
function ownedSheets(tree) {
  const selector = "style, link[rel~=stylesheet i]";
  const copies = dom.queryElement(tree.copy, selector);
  /** @type {DraftSheet[]} */
  const sheets = [];
  if (!copies.length) return sheets;
  selectAll(tree.live, selector).forEach((element, i) => {
    const { sheet } = /** @type {HTMLStyleElement} */ (element);
    if (sheet) sheets.push({ sheet, copy: copies[i] });
  });
  return sheets;
}

/** @param {DraftTree} tree */
function adoptedSheets(tree) {
  const sheets = tree.outer ? /** @type {ShadowRoot} */ (tree.live).adoptedStyleSheets : dom.adoptedSheets(document);
  return arrayOf(sheets).filter((sheet) => !sheet.disabled);
}

/**
 * @param {Draft} draft
 * @param {CSSStyleSheet} sheet
 * @param {string} text
 */
function styleFor(draft, sheet, text) {
  const style = draft.create("style", text);
  if (sheet.media.length) dom.set(style, "media", sheet.media.mediaText);
  return style;
}

/**
 * @param {Draft} draft
 * @param {DraftTree} tree
 * @param {DraftSheet[]} owned
 */
function writeSheets(draft, tree, owned) {
  for (const entry of owned) {
    const { sheet, copy } = entry;
    if (sheet.disabled) {
      dom.set(copy, "media", "not all");
      continue;
    }
    if (sheet.media.length) dom.set(copy, "media", sheet.media.mediaText);
    else dom.unset(copy, "media");
    if (dom.name(copy) === "link") writeLinkedSheet(draft, entry);
    else if (cssom.histories.has(sheet)) writeText(copy, sheetText(sheet, dom.text(copy)));
  }
  const adopted = adoptedSheets(tree);
  if (!adopted.length) return;
  // Adopted sheets come after all others in the cascade, those in the body included.
  const last = owned[owned.length - 1]?.copy;
  const inHead = !tree.outer && (!last || dom.contains(draft.head(), last));
  const parent = inHead ? draft.head() : (dom.queryElement(tree.copy, ":scope > body")[0] ?? tree.copy);
  for (const sheet of adopted) {
    const copy = styleFor(draft, sheet, constructedText(sheet));
    dom.appendChild(parent, copy);
    owned.push({ sheet, copy });
  }
}

/**
 * A constructed sheet ignores @import, which a style element would follow.
 * @param {CSSStyleSheet} sheet
 */
function constructedText(sheet) {
  const text = sheetText(sheet);
  if (!/@import/i.test(text)) return text;
  return printCss(parseCss(text).filter((rule) => !/^@import/i.test(rule.prelude)));
}

/**
 * @param {Draft} draft
 * @param {DraftSheet} entry
 */
function writeLinkedSheet(draft, entry) {
  const { sheet, copy } = entry;
  const href = sheet.href ?? dom.baseUrl(document);
  const edits = sheetEdits(sheet, "");
  if (!edits) return;
  const style = styleFor(draft, sheet, rebaseCss(edits.text, href));
  dom.after(copy, style);
  if (edits.appended) return;
  dom.remove(copy);
  entry.copy = style;
}
