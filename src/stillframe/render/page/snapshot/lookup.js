// Finds the few elements that a selector could match, without a pass over the tree for each one.
// Classes and ids are exact. Other keys ignore case, so the answer is never too small.

/** @type {Element[]} */
const NO_ELEMENTS = [];
const ATTRIBUTE_TEST = /^\[\s*([\w-]+)\s*(?:\]|=\s*(?:"([^"\\]*)"|'([^'\\]*)'|([\w-]+))(?:\s*[is])?\s*\]|[~|^$*]?=)/i;

class ElementIndex {
  /** @param {Node[]} roots */
  constructor(roots) {
    this.roots = roots;
    this.quirks = dom.compatMode(document) === "BackCompat";
    /** @type {Element[] | undefined} */
    this.everything = undefined;
    /** @type {Map<string, Map<string, Element[]>>} Each table is built when a selector first needs it. */
    this.tables = new dom.Map();
    /** @type {Map<string, Element[]>} */
    this.queries = new dom.Map();
  }

  all() {
    return (this.everything ??= selectIn(this.roots, "*"));
  }

  /**
   * @param {string} kind ".", "#", "" for types, "[" for attribute names, or "[name" for its values.
   * @param {string} key
   * @returns {Element[]}
   */
  find(kind, key) {
    let table = this.tables.get(kind);
    if (!table && (kind === "" || kind === "[") && /^[a-z][\w-]*$/.test(key)) {
      // A few dozen native passes cost less than one in script.
      const selector = kind ? `[${key}]` : key;
      if (this.queries.size < 40 || this.queries.has(selector)) {
        return memoized(this.queries, selector, () => selectIn(this.roots, selector));
      }
    }
    if (!table) this.tables.set(kind, (table = this.build(kind)));
    const exact = (kind === "." || kind === "#") && !this.quirks;
    return table.get(exact ? key : key.toLowerCase()) ?? NO_ELEMENTS;
  }

  /** @param {string} kind */
  build(kind) {
    /** @type {Map<string, Element[]>} */
    const table = new dom.Map();
    /** @type {(key: string, element: Element) => void} */
    const add = (key, element) => {
      const elements = table.get(key);
      if (elements) elements.push(element);
      else table.set(key, [element]);
    };
    /** @type {(element: Element, name: string) => string} */
    const read = (element, name) => {
      const value = dom.get(element, name) ?? "";
      return this.quirks ? value.toLowerCase() : value;
    };
    if (kind === ".") {
      const elements = selectIn(this.roots, "[class]");
      for (let i = 0; i < elements.length; i++) {
        const names = splitWords(read(elements[i], "class"));
        for (let j = 0; j < names.length; j++) add(names[j], elements[i]);
      }
    } else if (kind === "#") {
      for (const element of selectIn(this.roots, "[id]")) add(read(element, "id"), element);
    } else if (kind === "") {
      for (const element of this.all()) add(dom.name(element).toLowerCase(), element);
    } else if (kind === "[") {
      for (const element of this.all()) {
        for (const name of dom.attributeNames(element)) add(name.toLowerCase(), element);
      }
    } else {
      const name = kind.slice(1);
      const isName = (/** @type {string} */ other) => other.toLowerCase() === name.toLowerCase();
      for (const element of this.find("[", name)) {
        // SVG keeps the case of names such as viewBox.
        const value = dom.get(element, name) ?? dom.get(element, dom.attributeNames(element).find(isName) ?? name);
        add((value ?? "").toLowerCase(), element);
      }
    }
    return table;
  }

  /**
   * Every element that a compound matches, and perhaps more.
   * @param {SimpleSelector[]} parts
   */
  candidates(parts) {
    /** @type {Element[] | undefined} */
    let fewest;
    for (let i = 0; i < parts.length; i++) {
      const { kind, name } = parts[i];
      if (kind !== "." && kind !== "#") continue;
      const elements = this.find(kind, unescapeCss(name));
      if (!fewest || elements.length < fewest.length) fewest = elements;
    }
    if (fewest && fewest.length < 16) return fewest;
    for (let i = 0; i < parts.length; i++) {
      const { kind, name, text } = parts[i];
      let elements;
      if (kind === "|") return this.all();
      if (kind === "" && !fewest) elements = this.find(kind, unescapeCss(name));
      const test = kind === "[" && ATTRIBUTE_TEST.exec(text);
      if (test) {
        const value = test[2] ?? test[3] ?? test[4];
        elements = value === undefined ? this.find("[", test[1]) : this.find(`[${test[1]}`, value);
      }
      if (elements && (!fewest || elements.length < fewest.length)) fewest = elements;
    }
    return fewest ?? this.all();
  }

  /**
   * Whether a selector names a class or id that no element has.
   * @param {Compound[]} complex
   */
  lacks(complex) {
    for (let i = 0; i < complex.length; i++) {
      const { parts } = complex[i];
      for (let j = 0; j < parts.length; j++) {
        const { kind, name } = parts[j];
        if ((kind === "." || kind === "#") && !this.find(kind, unescapeCss(name)).length) return true;
      }
    }
    return false;
  }
}
