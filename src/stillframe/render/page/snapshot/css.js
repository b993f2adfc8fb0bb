// Reads CSS text into rules and writes it back. Declarations stay as authored, which the browser's
// own printer cannot promise: it drops other engines' properties and empties some shorthands.

/**
 * @typedef {object} CssRule
 * @property {string} prelude A selector list or an at-rule's head; "" for a run of declarations.
 * @property {string | null} body Raw text; null for a statement such as an import, or if it has rules.
 * @property {CssRule[] | null} rules The content of a grouping rule, or of a style rule that nests.
 */

const CSS_STRING = /"(?:[^"\\\n]|\\[^])*"?|'(?:[^'\\\n]|\\[^])*'?/.source;
const CSS_COMMENT = /\/\*[^]*?(?:\*\/|$)/.source;
const CSS_BARE_URL = /url\((?!\s*["'])(?:[^)\\]|\\[^])*\)?/.source;
const GROUPING_RULE = /^@(media|supports|layer|container|scope|starting-style)(?![\w-])/i;

/**
 * @param {string} text
 * @returns {CssRule[]}
 */
function parseCss(text) {
  const tokens = new RegExp(`[{};()[\\]]|${CSS_STRING}|${CSS_COMMENT}|${CSS_BARE_URL}|\\\\[^]`, "gi");
  // Most rules and blocks hold nothing that could hide a brace, and are taken in one step.
  const plainRule = /\s*([\w.#:*][^{};"'\\/]*)\{([^{}"'\\/]*)\}/y;
  const plainBlock = /[^{}"'\\/]*\}/y;
  let at = 0;

  /** Moves past the next brace or semicolon outside brackets and returns it; "" at the end. */
  function nextMark() {
    tokens.lastIndex = at;
    for (let depth = 0, match; (match = tokens.exec(text)); ) {
      const token = match[0];
      if (token === "(" || token === "[") depth++;
      else if (token === ")" || token === "]") depth &&= depth - 1;
      else if (!depth && (token === "{" || token === "}" || token === ";")) {
        at = tokens.lastIndex;
        return token;
      }
    }
    at = text.length;
    return "";
  }

  /** The rest of the current block, as text. */
  function rawBlock() {
    const start = at;
    for (let depth = 1; depth; ) {
      const mark = nextMark();
      if (!mark) return text.slice(start);
      if (mark !== ";") depth += mark === "{" ? 1 : -1;
    }
    return text.slice(start, at - 1);
  }

  /**
   * @param {string} prelude
   * @param {boolean} nested
   * @returns {CssRule}
   */
  function block(prelude, nested) {
    if (prelude[0] === "@") {
      if (!GROUPING_RULE.test(prelude)) return { prelude, body: rawBlock(), rules: null };
      return { prelude, body: null, rules: list(nested || /^@scope/i.test(prelude), false) };
    }
    plainBlock.lastIndex = at;
    if (plainBlock.test(text)) {
      return { prelude, body: text.slice(at, (at = plainBlock.lastIndex) - 1), rules: null };
    }
    const rules = list(true, false);
    if (rules.some((rule) => rule.prelude)) return { prelude, body: null, rules };
    return { prelude, body: rules[0]?.body ?? "", rules: null };
  }

  /**
   * @param {boolean} nested Whether declarations may appear.
   * @param {boolean} top
   */
  function list(nested, top) {
    /** @type {CssRule[]} */
    const rules = [];
    for (let start = at; ; ) {
      if (!nested && start === at) {
        plainRule.lastIndex = at;
        for (let match; (match = plainRule.exec(text)); start = at = plainRule.lastIndex) {
          rules.push({ prelude: match[1].trimEnd(), body: match[2], rules: null });
        }
      }
      const mark = nextMark();
      const head = cleanPrelude(text.slice(start, mark ? at - 1 : at), top);
      const ends = !mark || (mark === "}" && !top);
      if (mark === "{" && nested && /^--[^:]*:/.test(head)) {
        rawBlock();
        continue;
      }
      if (mark === "{") {
        // A browser drops a block without a selector; "" would read as declarations here.
        const rule = block(head, nested);
        if (head) rules.push(rule);
      } else if (head[0] === "@" && mark !== "}") {
        rules.push({ prelude: head, body: null, rules: null });
      } else if (nested) {
        const last = rules[rules.length - 1];
        if (last && !last.prelude) last.body += head && `${head};`;
        else if (head) rules.push({ prelude: "", body: `${head};`, rules: null });
      } else if (!ends) {
        // Stray punctuation becomes part of the next selector and voids it, as in a browser.
        continue;
      }
      if (ends) return rules;
      start = at;
    }
  }

  return list(false, true);
}

/**
 * @param {string} text
 * @param {boolean} top
 */
function cleanPrelude(text, top) {
  if (text.includes("/*")) {
    const tokens = new RegExp(`${CSS_STRING}|${CSS_BARE_URL}|\\\\[^]|(${CSS_COMMENT})`, "gi");
    // Between two words a comment still separates them.
    text = text.replace(tokens, (token, comment, at) =>
      !comment ? token : /\w\w/.test(text[at - 1] + text[at + token.length]) && at ? " " : "",
    );
  }
  text = trimSpace(text);
  return top && (text[0] === "<" || text[0] === "-") ? text.replace(/^((<!--|-->)\s*)+/, "") : text;
}

/**
 * @param {CssRule[]} rules
 * @returns {string}
 */
function printCss(rules) {
  let text = "";
  for (const { prelude, body, rules: inner } of rules) {
    if (!prelude) text += body;
    else if (inner) text += `${prelude}{${printCss(inner)}}`;
    else text += body === null ? `${prelude};` : `${prelude}{${body}}`;
  }
  return text;
}

/** @param {CssRule} rule */
function isStyleRule(rule) {
  return rule.prelude !== "" && rule.prelude[0] !== "@";
}

/**
 * @param {CssRule[]} rules
 * @param {(rule: CssRule) => void} visit
 */
function eachCssRule(rules, visit) {
  for (const rule of rules) {
    visit(rule);
    if (rule.rules) eachCssRule(rule.rules, visit);
  }
}

/**
 * Makes the URLs in the browser's print of a sheet absolute, so that it can move into the page.
 * @param {string} text
 * @param {string} base
 */
function rebaseCss(text, base) {
  const tokens = new RegExp(`url\\(\\s*(${CSS_STRING}|[^)\\s]*)\\s*\\)|${CSS_STRING}|\\\\[^]`, "gi");
  return text.replace(tokens, (token, /** @type {string | undefined} */ quoted) => {
    const url = unescapeCss(quoted?.replace(/^["']|["']$/g, "") ?? "");
    if (!url || /^(#|[a-z][\w+.-]*:)/i.test(url) || !dom.URL.canParse(url, base)) return token;
    return `url("${portableUrl(url, base).replace(/["\\]/g, "\\$&")}")`;
  });
}

/**
 * Resolves a URL but leaves out the page's own origin, so that a snapshot made on a temporary
 * server still works once deployed.
 * @param {string} url
 * @param {string} base
 */
function portableUrl(url, base) {
  const { origin, href } = new dom.URL(url, base);
  const local = origin === location.origin && origin === new dom.URL(dom.baseUrl(document)).origin;
  return local && href.startsWith(`${origin}/`) ? href.slice(origin.length) : href;
}

/** @param {string} text */
function unescapeCss(text) {
  if (!text.includes("\\")) return text;
  return text.replace(/\\(?:([\da-f]{1,6})(?:\r\n|[ \t\n\r\f])?|([^]))/gi, (_, hex, character) => {
    const code = parseInt(hex, 16);
    return character ?? (code && code <= 0x10ffff ? String.fromCodePoint(code) : "\ufffd");
  });
}
