// Takes selectors apart and puts them together again. Joining the parts gives back an equivalent
// selector, valid or not, so the browser remains the judge of validity.

/**
 * @typedef {object} SimpleSelector
 * @property {string} kind ".", "#", "[", ":", "::", "" for a type, or else the character itself.
 * @property {string} name Still escaped; in lower case for a pseudo-class or pseudo-element.
 * @property {string} argument What a functional pseudo has in its parentheses.
 * @property {string} text
 * @typedef {{combinator: string, parts: SimpleSelector[]}} Compound
 */

const CSS_NAME = /(?:[\w\-\u0080-\uffff]+|\\[\da-fA-F]{1,6}\s?|\\[^])+/.source;
const SELECTOR_TOKEN = new RegExp(
  `[ \\t\\n\\r\\f]*([>+~,])[ \\t\\n\\r\\f]*|([ \\t\\n\\r\\f]+)|(::?|[.#])?(${CSS_NAME})(\\()?|` +
    `\\[(?:${CSS_STRING}|\\\\[^]|[^\\]"'\\\\])*\\]|[^]`,
  "y",
);
const SELECTOR_PARENS = new RegExp(`[()]|${CSS_STRING}|\\\\[^]`, "g");

/**
 * @param {string} text A selector list.
 * @returns {Compound[][]}
 */
function parseSelectors(text) {
  /** @type {Compound} */
  let compound = { combinator: "", parts: [] };
  let complex = [compound];
  const list = [complex];
  text = trimSpace(text);
  for (let at = 0; at < text.length; ) {
    SELECTOR_TOKEN.lastIndex = at;
    const match = /** @type {RegExpExecArray} */ (SELECTOR_TOKEN.exec(text));
    const start = at;
    at += match[0].length;
    const combinator = match[1] ?? (match[2] && " ");
    if (combinator === ",") {
      list.push((complex = [(compound = { combinator: "", parts: [] })]));
    } else if (combinator) {
      if (compound.parts.length || compound.combinator) complex.push((compound = { combinator, parts: [] }));
      else compound.combinator = combinator;
    } else {
      let kind = match[4] ? (match[3] ?? "") : match[0][0];
      let name = match[4] ?? "";
      let argument = "";
      if (match[5]) {
        const end = closingParen(text, at);
        argument = text.slice(at, end);
        at = end + 1;
      }
      if (kind[0] === ":") {
        name = name.toLowerCase();
        if (name === "before" || name === "after" || name === "first-line" || name === "first-letter") kind = "::";
      }
      compound.parts.push({ kind, name, argument, text: text.slice(start, at) });
    }
  }
  return list;
}

/**
 * @param {string} text
 * @param {number} from Just inside the opening parenthesis.
 */
function closingParen(text, from) {
  SELECTOR_PARENS.lastIndex = from;
  for (let depth = 1, match; (match = SELECTOR_PARENS.exec(text)); ) {
    if (match[0] === "(") depth++;
    else if (match[0] === ")" && !--depth) return match.index;
  }
  return text.length;
}

/** @param {SimpleSelector[]} parts */
function printParts(parts) {
  let text = "";
  for (let i = 0; i < parts.length; i++) text += parts[i].text;
  return text;
}

/** @param {Compound[]} complex */
function printSelector(complex) {
  let text = "";
  for (let i = 0; i < complex.length; i++) text += complex[i].combinator + (printParts(complex[i].parts) || "*");
  return text;
}

/**
 * Splits a selector into what picks an element, and its first pseudo-element with all that follows.
 * @param {Compound[]} complex
 * @returns {{subject: Compound[], tail: SimpleSelector[]}}
 */
function splitPseudoElement(complex) {
  const { combinator, parts } = complex[complex.length - 1];
  const at = parts.findIndex((part) => part.kind === "::");
  if (at < 0) return { subject: complex, tail: [] };
  return { subject: [...complex.slice(0, -1), { combinator, parts: parts.slice(0, at) }], tail: parts.slice(at) };
}

/**
 * Rewrites nested style rules as plain ones, so that each selector can be judged alone.
 * @param {CssRule[]} rules
 * @param {string} parent
 * @returns {CssRule[]}
 */
function unnestCss(rules, parent = "") {
  /** @type {CssRule[]} */
  const flat = [];
  for (const rule of rules) {
    if (!parent && !rule.rules) {
      flat.push(rule);
    } else if (!rule.prelude) {
      flat.push({ ...rule, prelude: parent });
    } else if (isStyleRule(rule)) {
      const prelude = parent ? resolveNesting(rule.prelude, parent) : rule.prelude;
      if (rule.rules) flat.push(...unnestCss(rule.rules, prelude));
      else flat.push({ ...rule, prelude });
    } else if (parent && /^@scope/i.test(rule.prelude)) {
      flat.push({ prelude: parent, body: printCss([rule]), rules: null });
    } else {
      flat.push({ ...rule, rules: rule.rules && unnestCss(rule.rules, parent) });
    }
  }
  return flat;
}

/**
 * @param {string} selectors
 * @param {string} parent
 */
function resolveNesting(selectors, parent) {
  // :is() is exact, but would hide that a selector is about a host.
  const parents = /:host/i.test(parent) ? parseSelectors(parent).map(printSelector) : [parent];
  const tokens = new RegExp(`&|${CSS_STRING}|\\\\[^]`, "g");
  const resolved = [];
  for (const complex of parseSelectors(selectors)) {
    let text = printSelector(complex);
    if (complex[0].combinator || !text.match(tokens)?.includes("&")) text = `& ${text}`;
    for (const outer of parents) {
      const inPlace = parseSelectors(outer).length === 1 && /^&(?![\w-])/.test(text);
      const standIn = (/** @type {number} */ at) => (inPlace && !at ? outer : `:is(${outer})`);
      resolved.push(text.replace(tokens, (token, at) => (token === "&" ? standIn(at) : token)));
    }
  }
  return resolved.join(",");
}

/**
 * Like matches(), but false for a selector that the browser rejects.
 * @param {Element} element
 * @param {string} selector
 */
function matchesSafely(element, selector) {
  try {
    return dom.matches(element, selector);
  } catch {
    return false;
  }
}
