// The current text of a style sheet. Printing every sheet would be slow and lossy, so light hooks
// note which ones a script has had the chance to edit, and the text it gave them.

/**
 * @typedef {object} SheetHistory
 * @property {string[]} original The printed rules before any script could reach them.
 * @property {string[]} inserted Inserted rules that the browser may be unable to print.
 */

const cssom = (() => {
  const prototype = /** @type {any} */ (CSSStyleSheet.prototype);
  const { apply, defineProperty, getOwnPropertyDescriptor } = Reflect;
  const readRules = /** @type {Function} */ (getOwnPropertyDescriptor(prototype, "cssRules")?.get);
  const { replaceSync } = prototype;
  /** @type {WeakMap<CSSStyleSheet, SheetHistory>} */
  const histories = new WeakMap();
  /** @type {WeakMap<CSSStyleSheet, string>} */
  const sources = new WeakMap();
  /** @type {(sheet: CSSStyleSheet) => CSSRule[]} */
  const rulesOf = (sheet) => arrayOf(apply(readRules, sheet, []));

  /** @param {CSSStyleSheet} sheet */
  function expose(sheet) {
    let history = histories.get(sheet);
    if (!history) {
      const original = rulesOf(sheet).map((rule) => rule.cssText);
      histories.set(sheet, (history = { original, inserted: [] }));
    }
    return history;
  }

  // Every edit of a rule starts with one of these. A proxy still looks like the native function.
  /** @type {ProxyHandler<Function>} */
  const onAccess = {
    apply(native, sheet, values) {
      try {
        const history = expose(sheet);
        if (typeof values[0] === "string" && values[0].includes("var(")) history.inserted.push(values[0]);
      } catch {
        // An unreadable sheet: the native call throws what the page expects.
      }
      return apply(native, sheet, values);
    },
  };
  /** @type {ProxyHandler<Function>} */
  const onReplace = {
    apply(native, sheet, values) {
      const result = apply(native, sheet, values);
      if (sheet instanceof dom.Sheet && !sheet.ownerNode) {
        histories.delete(sheet);
        if (typeof values[0] === "string") sources.set(sheet, values[0]);
        else sources.delete(sheet);
      }
      return result;
    },
  };
  for (const name of ["insertRule", "deleteRule", "addRule", "removeRule"]) {
    prototype[name] = new Proxy(prototype[name], onAccess);
  }
  for (const name of ["replace", "replaceSync"]) prototype[name] = new Proxy(prototype[name], onReplace);
  for (const name of ["cssRules", "rules"]) {
    const get = /** @type {any} */ (getOwnPropertyDescriptor(prototype, name)?.get);
    defineProperty(prototype, name, { get: new Proxy(get, /** @type {any} */ (onAccess)) });
  }

  return {
    histories,
    sources,
    /** Throws for a sheet from another origin. */
    rulesOf,
    /** @param {string} text */
    parse(text) {
      const sheet = new dom.Sheet();
      apply(replaceSync, sheet, [text]);
      return rulesOf(sheet);
    },
  };
})();

/**
 * Whether printed CSS shows what is left of a shorthand with var() once a longhand is set apart from it.
 * @param {string} printed
 */
function hasEmptiedLonghand(printed) {
  return /[{;]\s*[a-z][a-z-]*: ?(?: ?!important)?;/.test(printed);
}

/**
 * Puts the authored declarations back into rules that the browser printed with gaps.
 * @param {string} printed
 * @param {string} authored
 */
function restoreShorthands(printed, authored) {
  if (!authored || !hasEmptiedLonghand(printed)) return printed;
  /** @type {(rules: CssRule[], visit: (rule: CssRule, key: string) => void, path?: string) => void} */
  const eachBlock = (rules, visit, path = "") => {
    for (const rule of rules) {
      if (rule.rules) eachBlock(rule.rules, visit, isStyleRule(rule) ? rule.prelude : path);
      else if (rule.body && rule.prelude[0] !== "@") visit(rule, rule.prelude || path);
    }
  };
  /** @type {(selector: string, body: string) => string} */
  const keyOf = (selector, body) => `${selector}{${body}}`.replace(/[\s&]/g, "");
  /** @type {Map<string, string[]>} */
  const bodies = new dom.Map();
  eachBlock(parseCss(authored), ({ body }, selector) => {
    if (!body?.includes("var(")) return;
    const [rule] = /** @type {CSSStyleRule[]} */ (cssom.parse(`${selector.replace(/^[>+~]/, "&$&")}{${body}}`));
    if (rule) memoized(bodies, keyOf(rule.selectorText, rule.style.cssText), () => []).push(body);
  });
  const rules = parseCss(printed);
  eachBlock(rules, (rule, selector) => {
    // Rules that print alike can differ in what was lost, so they are paired in order.
    const body = bodies.get(keyOf(selector, rule.body ?? ""))?.shift();
    if (body) rule.body = body;
  });
  return printCss(rules);
}

/**
 * How scripts changed a sheet: not at all (null), by adding rules at the end, or otherwise.
 * @param {CSSStyleSheet} sheet
 * @param {string} authored
 * @returns {{appended: boolean, text: string} | null} The added rules, or else all of them.
 */
function sheetEdits(sheet, authored) {
  const history = cssom.histories.get(sheet);
  if (!history) return null;
  const { original, inserted } = history;
  const rules = cssom.rulesOf(sheet).map((rule) => rule.cssText);
  const appended = original.every((text, i) => text === rules[i]);
  if (appended && rules.length === original.length) return null;
  const printed = rules.slice(appended ? original.length : 0).join("\n");
  return { appended, text: restoreShorthands(printed, (appended ? "" : authored) + inserted.join("\n")) };
}

/**
 * The text of a style element's or a constructed sheet, as close to the authored one as can be.
 * @param {CSSStyleSheet} sheet
 * @param {string} [authored]
 */
function sheetText(sheet, authored = cssom.sources.get(sheet)) {
  if (authored === undefined && !cssom.histories.has(sheet)) return printSheet(sheet);
  const edits = sheetEdits(sheet, authored ?? "");
  if (!edits) return authored ?? printSheet(sheet);
  if (!edits.appended) return edits.text;
  if (authored === undefined && cssom.histories.get(sheet)?.original.length) return printSheet(sheet);
  // Printing closes whatever the authored text left open.
  return authored ? `${printCss(parseCss(authored))}\n${edits.text}` : edits.text;
}

/**
 * The browser's print of a sheet, fit to be written into the page. Throws if it cannot be read.
 * @param {CSSStyleSheet} sheet
 */
function printSheet(sheet) {
  const text = cssom.rulesOf(sheet).map((rule) => rule.cssText).join("\n");
  return sheet.href ? rebaseCss(text, sheet.href) : text;
}
