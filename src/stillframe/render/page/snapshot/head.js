// What the head tells us about a page, and what the snapshot's head must tell its reader.

const INSTRUCTION_METAS = /^(prerender-(status-code|header)|render:(status_code|header))$/;

/** @param {Element} meta */
function metaName(meta) {
  return trimSpace(dom.get(meta, "name") ?? "").toLowerCase();
}

/** The title, the metas that bear on status and indexing, and the canonical link, as the page has them now. */
function pageFacts() {
  /** @type {[string, string][]} */
  const metas = [];
  for (const meta of selectAll(document, "meta[name]")) {
    const name = metaName(meta);
    if (INSTRUCTION_METAS.test(name) || /^(robots|googlebot|description)$/.test(name)) {
      metas.push([name, (dom.get(meta, "content") ?? "").toWellFormed()]);
    }
  }
  const link = dom.queryDocument(document, "link[rel~=canonical i]")[0];
  const canonical = link ? (dom.get(link, "href")?.toWellFormed() ?? null) : null;
  return { title: dom.title(document).toWellFormed(), metas, canonical };
}

/** @param {Document} source */
function doctypeOf(source) {
  const doctype = dom.doctype(source);
  if (!doctype) return "";
  const { name, publicId, systemId } = doctype;
  const quote = (/** @type {string} */ id) => (id.includes('"') ? ` '${id}'` : ` "${id}"`);
  const kind = publicId ? ` PUBLIC${quote(publicId)}` : systemId ? " SYSTEM" : "";
  return `<!DOCTYPE ${name}${kind}${systemId ? quote(systemId) : ""}>`;
}

/**
 * @param {Draft} draft
 * @param {boolean} base Whether the snapshot will be served from another address.
 */
function finishHead(draft, base) {
  if (dom.name(draft.root) !== "html") return;
  for (const meta of selectAll(draft.root, "meta")) {
    const name = metaName(meta);
    const header = trimSpace(dom.get(meta, "http-equiv") ?? "").toLowerCase();
    if (INSTRUCTION_METAS.test(name) || header === "content-type" || dom.get(meta, "charset") !== null) {
      dom.remove(meta);
    } else if (header === "content-security-policy") {
      dom.set(meta, "content", allowInlineStyles(dom.get(meta, "content") ?? "", base));
    } else if (/^_?[cx]srf([-_]?token)?$/.test(name)) {
      dom.unset(meta, "content");
    }
  }
  if (base) pinBase(draft);
  const charset = draft.create("meta");
  dom.set(charset, "charset", "utf-8");
  dom.prepend(draft.head(), charset);
}

/** @param {Draft} draft */
function pinBase(draft) {
  const url = new dom.URL(dom.baseUrl(document));
  url.hash = url.username = url.password = "";
  const base = dom.queryElement(draft.root, "base[href]")[0] ?? draft.create("base");
  dom.set(base, "href", url.href);
  dom.prepend(draft.head(), base);
}

/**
 * Styles set from script pass any policy; written out as markup, they need 'unsafe-inline'.
 * @param {string} policy
 * @param {boolean} moved Whether 'self' is about to mean another origin.
 */
function allowInlineStyles(policy, moved) {
  let directives = policy.split(";").map(splitWords).filter((words) => words.length);
  if (moved) {
    directives = directives
      .filter(([name]) => name.toLowerCase() !== "base-uri")
      .map((words) => (words.includes("'self'") ? [...words, location.origin] : words));
  }
  const named = (/** @type {string} */ wanted) => directives.find(([name]) => name.toLowerCase() === wanted);
  const fallback = named("default-src");
  if (fallback && !named("style-src")) directives.push(["style-src", ...fallback.slice(1)]);
  return directives
    .map((words) => {
      if (!/^style-src/i.test(words[0])) return words.join(" ");
      // A nonce or hash switches 'unsafe-inline' off, and may be all that admits a linked sheet.
      const kept = words.filter((word) => !/^'(nonce-|sha\d+-|none'|unsafe-inline')/i.test(word));
      if (words.some((word) => /^'nonce-/i.test(word))) kept.push("*");
      return `${kept.join(" ")} 'unsafe-inline'`;
    })
    .join("; ");
}
