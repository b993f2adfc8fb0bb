// Takes out everything that executes, or only serves what executes. Data blocks stay.

const EXECUTABLE_TYPE =
  /^\s*(|module|importmap|speculationrules|text\/(jscript|livescript)|(text|application)\/(x-)?(java|ecma)script(1\.\d)?\s*(;.*)?)\s*$/i;
const SCRIPT_LINKS = "link:is([rel~=modulepreload i], [as=script i], [as=worker i], [rel~=import i])";
const URL_ATTRIBUTES = ["href", "xlink:href", "src", "action", "formaction", "data", "to", "from", "values"];
// Handlers that work as attributes but are not properties, here or on this kind of device.
const UNLISTED_HANDLER = /^on(focus(in|out)$|touch|gesture|pointer|webkit|moz|ms[a-z]{4})/;

/** @param {Node[]} roots */
function removeScriptElements(roots) {
  for (const element of selectEach(roots, ["script", SCRIPT_LINKS])) {
    if (dom.name(element) === "link" || EXECUTABLE_TYPE.test(dom.get(element, "type") ?? "")) {
      dom.remove(element);
    }
  }
}

/**
 * Removes handlers, javascript: URLs and the scripts of srcdoc frames. No selector finds these, so
 * the markup is searched for the attributes worth a query: far cheaper than visiting each element.
 * @param {Draft} draft
 * @param {Node[]} roots
 * @param {string} html The roots, serialized.
 * @returns {boolean} Whether anything changed.
 */
function removeScriptAttributes(draft, roots, html) {
  let changed = false;
  for (const clue of new dom.Set(html.match(/ on[a-z]+="/g))) {
    const name = clue.slice(1, -2);
    for (const element of selectIn(roots, `[${name}]`)) {
      if (!(name in element) && !UNLISTED_HANDLER.test(name)) continue;
      dom.unset(element, name);
      changed = true;
    }
  }
  // oxlint-disable-next-line no-control-regex -- URL parsing skips these characters.
  if (/="[\0- ]*j[\t\n\r]*a[\t\n\r]*v[\t\n\rascript]{7,}:|;\s*javascript:/i.test(html)) {
    for (const element of selectIn(roots, "[*|href], [src], [action], [formaction], [data], set, animate")) {
      for (const name of URL_ATTRIBUTES) {
        const value = dom.get(element, name);
        if (!value || !(name === "values" ? value.split(";") : [value]).some(isScriptUrl)) continue;
        // A link without an href is no longer styled as one.
        if (name.endsWith("href") && dom.name(element) === "a") dom.set(element, name, "#");
        else dom.unset(element, name);
        changed = true;
      }
    }
  }
  if (html.includes(' srcdoc="')) {
    for (const frame of selectIn(roots, "iframe[srcdoc]")) changed = cleanSrcdoc(draft, frame) || changed;
  }
  return changed;
}

/** @param {string} url */
function isScriptUrl(url) {
  // oxlint-disable-next-line no-control-regex -- URL parsing skips these characters.
  return /^[\0- ]*javascript:/i.test(url.replace(/[\t\n\r]/g, ""));
}

/**
 * @param {Draft} draft
 * @param {Element} frame
 */
function cleanSrcdoc(draft, frame) {
  try {
    const parsed = new DOMParser().parseFromString(draft.trusted(dom.get(frame, "srcdoc") ?? ""), "text/html");
    const root = /** @type {Element} */ (dom.root(parsed));
    const before = dom.html(root);
    const roots = withTemplates(root);
    removeScriptElements(roots);
    // The frame would read a noscript element as text, unlike the parser here, and could find a
    // script where this one saw an attribute value.
    for (const noscript of selectIn(roots, "noscript")) dom.remove(noscript);
    removeScriptAttributes(draft, roots, before);
    const after = dom.html(root);
    if (after === before) return false;
    dom.set(frame, "srcdoc", draft.trusted(doctypeOf(parsed) + after));
  } catch {
    // Trusted Types forbid parsing it, so nothing shows that it is free of scripts.
    dom.unset(frame, "srcdoc");
  }
  return true;
}
