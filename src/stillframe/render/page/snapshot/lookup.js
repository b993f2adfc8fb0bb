// Finds the few elements that a selector could match, without a pass over the tree for each one.
// Keys are in lower case, so the answer is never too small; the browser then decides.

/** @type {Element[]} */
const NO_ELEMENTS = [];
const ATTRIBUTE_TEST = /^\[\s*([\w-]+)\s*(?:\]|=\s*(?:"([^"\\]*)"|'([^'\\]*)'|([\w-]+))(?:\s*[is])?\s*\]|[~|^$*]?=)/i;

class ElementIndex {
  /** @param {Node[]} roots */
  constructor(roots) {
    this.roots = roots;
    /** @type {Element[] | undefined} */
    this.everything = undefined;
    /** @type {Map<string, Map<string, Element[]>>} Each table is built when a selector first needs it. */
    this.tables = new dom.Map();
  }

  all() {
    return (this.everything ??= selectIn(this.roots, "*"));
  }

  /**
   * @param {string} kind ".", "#", "" for types, "[" for attribute names, or "[name" for its values.
   * @param {string} key
   */
  find(kind, key) {
    let table = this.tables.get(kind);
    if (!table) this.tables.set(kind, (table = this.build(kind)));
    return table.get(key.toLowerCase()) ?? NO_ELEMENTS;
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
    if (kind === ".") {
      /** @type {Map<string, string[]>} */
      const split = new dom.Map();
      for (const element of selectIn(this.roots, "[class]")) {
        const value = dom.get(element, "class") ?? "";
        let names = split.get(value);
        if (!names) split.set(value, (names = splitWords(value.toLowerCase())));
        for (let i = 0; i < names.length; i++) add(names[i], element);
      }
    } else if (kind === "#") {
      for (const element of selectIn(this.roots, "[id]")) add((dom.get(element, "id") ?? "").toLowerCase(), element);
    } else if (kind === "") {
      for (const element of this.all()) add(dom.name(element).toLowerCase(), element);
    } else if (kind === "[") {
      for (const element of this.all()) for (const name of dom.attributeNames(element)) add(name.toLowerCase(), element);
    } else {
      const name = kind.slice(1);
      for (const element of this.find("[", name)) {
        // SVG keeps the case of names such as viewBox.
        const spelled = dom.attributeNames(element).find((other) => other.toLowerCase() === name) ?? name;
        add((dom.get(element, spelled) ?? "").toLowerCase(), element);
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
    for (const { kind, name, text } of parts) {
      let elements;
      if (kind === "|") return this.all();
      if (kind === "" && !fewest) elements = this.find(kind, unescapeCss(name));
      const test = kind === "[" && ATTRIBUTE_TEST.exec(text);
      if (test) {
        const value = test[2] ?? test[3] ?? test[4];
        elements = value === undefined ? this.find("[", test[1]) : this.find(`[${test[1].toLowerCase()}`, value);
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
