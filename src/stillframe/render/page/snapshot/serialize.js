// The live page as static HTML, in one synchronous call that neither changes the page nor runs its code.

/**
 * @typedef {object} SerializeOptions
 * @property {boolean} strip_scripts
 * @property {boolean} inline_empty_style_sheets
 * @property {boolean} minify_inline_css
 * @property {boolean} prune_unmatched_css
 * @property {boolean} flatten_shadow_dom
 * @property {boolean} resolve_lazy_images
 * @property {boolean} strip_blocked_resources
 * @property {string[]} blocked_patterns
 * @property {boolean} remove_overlays
 * @property {string[]} remove_selectors
 * @property {{selector: string, attributes: string[]}[]} remove_attributes
 * @property {boolean} base
 */

/** @param {SerializeOptions} options */
function serialize(options) {
  const { title, metas, canonical } = pageFacts();
  const root = dom.root(document);
  if (!root) return { html: doctypeOf(document), textLength: 0, title, metas, canonical };

  const draft = new Draft(root);
  const sheets = draft.trees.map(ownedSheets);
  draft.trees.forEach(writeFormState);
  removeOverlays(draft, options.remove_overlays);
  draft.trees.forEach((tree, i) => writeSheets(draft, tree, sheets[i]));
  for (let i = draft.trees.length - 1; i > 0; i--) declareShadowRoot(draft, /** @type {ShadowTree} */ (draft.trees[i]));

  const roots = withTemplates(draft.root);
  removeSecrets(roots);
  if (options.strip_scripts) removeScriptElements(roots);
  for (const selector of options.remove_selectors) for (const element of selectIn(roots, selector)) dom.remove(element);
  finishHead(draft, options.base);

  const markup = prepareMarkup(draft, roots);
  let html = markup();
  if (options.strip_scripts && removeScriptAttributes(draft, roots, html)) html = markup();
  html = (doctypeOf(document) + html).toWellFormed();
  return { html, textLength: countText(draft.root), title, metas, canonical };
}

/**
 * The length of the body's text with white space collapsed. Spoils the copy.
 * @param {Element} root
 */
function countText(root) {
  const body = dom.queryElement(root, ":scope > body")[0] ?? root;
  /** @type {(node: Node) => string} */
  const textOf = (node) => {
    let shadows = "";
    for (const element of selectAll(node, "script, style, template, noscript")) {
      const { content } = /** @type {HTMLTemplateElement} */ (element);
      if (content && dom.get(element, "shadowrootmode")) shadows += ` ${textOf(content)}`;
      dom.remove(element);
    }
    return dom.text(node) + shadows;
  };
  return trimSpace(textOf(body).replace(/\s\s+/g, " ")).length;
}
