// The optional passes that make a snapshot smaller or more complete. Pruning has a file of its own.

const LAZY_SOURCES = ["data-lazy", "data-src", "data-lazy-src", "data-original", "data-image-src", "data-img-src"];
const PLACEHOLDER_IMAGE =
  /^\s*(data:|about:blank|#?\s*$)|placeholder|(^|\/)(blank|spacer|pixel|transparent|loading|loader|lazy|1x1)([-_.]?\d+(x\d+)?)?\.(gif|png|svg|webp|jpe?g)(\?|$)/i;

/** @param {Element} style */
function holdsCss(style) {
  return /^(text\/css)?$/i.test(dom.get(style, "type") ?? "");
}

/**
 * Replaces each style's text with the browser's print of it, where that is shorter.
 * @param {Node[]} roots
 */
function minifyStyles(roots) {
  /** @type {Map<string, string>} */
  const results = new dom.Map();
  for (const style of selectIn(roots, "style").filter(holdsCss)) {
    const text = dom.text(style);
    const printed = memoized(results, text, () => reprintCss(text));
    if (printed && printed.length < text.length) writeText(style, printed);
  }
}

/**
 * @param {string} text
 * @returns {string} Empty if printing would lose something that this browser uses.
 */
function reprintCss(text) {
  let imports = "";
  if (/@import/i.test(text)) {
    // A constructed sheet drops these.
    const rules = parseCss(text);
    const firstBlock = rules.findIndex((rule) => rule.body !== null || rule.rules || /^@namespace/i.test(rule.prelude));
    imports = printCss(rules.splice(0, firstBlock < 0 ? rules.length : firstBlock));
    text = printCss(rules);
  }
  const printed = restoreShorthands(cssom.parse(text).map((rule) => rule.cssText).join(""), text);
  return hasEmptiedLonghand(printed) ? "" : imports + printed;
}

/** @param {Node[]} roots */
function resolveLazyImages(roots) {
  for (const image of selectIn(roots, "img, picture > source")) {
    const lazySet = dom.get(image, "data-srcset") || dom.get(image, "data-lazy-srcset");
    if (lazySet && PLACEHOLDER_IMAGE.test(firstCandidate(dom.get(image, "srcset")))) dom.set(image, "srcset", lazySet);
    if (dom.name(image) !== "img" || !PLACEHOLDER_IMAGE.test(dom.get(image, "src") ?? "")) continue;
    const sources = [...LAZY_SOURCES.map((name) => dom.get(image, name)), firstCandidate(dom.get(image, "srcset"))];
    // data-lazy is often a mere flag.
    const source = sources.find((url) => url && !/^\s*(data:|(true|false|1|0|loaded)?\s*$)/i.test(url));
    if (source) dom.set(image, "src", source);
  }
}

/**
 * A URL in a srcset ends at white space, and may have commas inside.
 * @param {string | null} srcset
 */
function firstCandidate(srcset) {
  return splitWords(srcset)[0]?.replace(/^,+|,+$/g, "") ?? "";
}

/**
 * Drops the elements that would load a blocked URL. Links that a reader follows stay.
 * @param {Draft} draft
 * @param {Node[]} roots
 * @param {string[]} patterns
 */
function removeBlockedResources(draft, roots, patterns) {
  const base = dom.baseUrl(document);
  const loaders =
    ":is(script, img, iframe, frame, embed, source, track, video, audio)[src], object[data]," +
    "link[href]:not([rel~=canonical i], [rel~=alternate i]:not([rel~=stylesheet i]))";
  /** @param {Element} element */
  const blocked = (element) => {
    const written = dom.get(element, "src") ?? dom.get(element, "href") ?? dom.get(element, "data") ?? "";
    const url = written && dom.URL.canParse(written, base) ? new dom.URL(written, base).href : written;
    return !url.startsWith("data:") && patterns.some((pattern) => pattern && url.includes(pattern));
  };
  for (const element of selectIn(roots, loaders).filter(blocked)) dom.remove(element);
  for (const noscript of selectIn(roots, "noscript")) {
    const template = draft.parseNoscript(noscript);
    const found = template ? selectAll(template.content, loaders).filter(blocked) : [];
    for (const element of found) dom.remove(element);
    if (template && found.length) writeText(noscript, template.innerHTML);
  }
}

/**
 * A selector that does not parse skips its rule instead of failing the render.
 * @param {Node[]} roots
 * @param {string} selector
 */
function selectConfigured(roots, selector) {
  try {
    return selectIn(roots, selector);
  } catch {
    return [];
  }
}

/**
 * @param {Node[]} roots
 * @param {SerializeOptions["remove_attributes"]} rules
 */
function removeAttributes(roots, rules) {
  for (const { selector, attributes } of rules) {
    // A bare "*" would take href, src and class with it.
    const entries = attributes.map((name) => trimSpace(name).toLowerCase()).filter((name) => name !== "*");
    const prefixes = entries.filter((name) => name.endsWith("*")).map((name) => name.slice(0, -1));
    for (const element of selectConfigured(roots, selector)) {
      for (const name of dom.attributeNames(element)) {
        const lower = name.toLowerCase();
        if (entries.includes(lower) || prefixes.some((prefix) => lower.startsWith(prefix))) dom.unset(element, name);
      }
    }
  }
}
