// Goes into exported pages. When a booting app swaps the exported content for its loading state, that content is
// shown in the app's place until the app has caught up.

(() => {
  const QUIET_MS = 100;
  const MOST_MS = 3000;

  /** @param {Node} node */
  const sizeOf = (node) => (node instanceof Comment ? 0 : (node.textContent ?? "").length);

  /** @type {(root: HTMLElement, exported: Node[], size: number) => void} */
  const cover = (root, exported, size) => {
    const copy = /** @type {HTMLElement} */ (root.cloneNode());
    const { position, visibility, opacity, width } = root.style;
    copy.append(...exported);
    // After the root, so that a look-up by id still finds the app's own elements.
    root.after(copy);
    Object.assign(root.style, { position: "absolute", visibility: "hidden", opacity: "0" });
    root.style.width = getComputedStyle(copy).width;

    const reveal = () => {
      progress.disconnect();
      if (!copy.isConnected) return;
      copy.remove();
      Object.assign(root.style, { position, visibility, opacity, width });
    };
    const heading = copy.querySelector("h1")?.textContent;
    const hasHeading = () => heading && root.querySelector("h1")?.textContent === heading;
    let quiet = 0;
    const progress = new MutationObserver(() => {
      clearTimeout(quiet);
      // Part of the content may not come before the visitor scrolls.
      if (sizeOf(root) >= size * 0.95) reveal();
      else if (sizeOf(root) >= size / 2 || hasHeading()) quiet = setTimeout(reveal, QUIET_MS);
    });
    progress.observe(root, { childList: true, characterData: true, subtree: true });
    setTimeout(reveal, MOST_MS);
  };

  const mounting = new MutationObserver((records) => {
    for (const { target, removedNodes, previousSibling, nextSibling } of records) {
      // A mount empties its root at once. A custom element's copy would start the app again.
      if (!removedNodes.length || previousSibling || nextSibling || !(target instanceof HTMLElement)) continue;
      if (!target.parentElement?.closest("body") || customElements.get(target.localName)) continue;
      const exported = [...removedNodes].filter((node) => !node.isConnected);
      const size = exported.reduce((sum, node) => sum + sizeOf(node), 0);
      if (size * 4 < document.body.innerText.length - sizeOf(target)) continue;
      mounting.disconnect();
      if (sizeOf(target) < size / 2) cover(target, exported, size);
      return;
    }
  });
  mounting.observe(document, { childList: true, subtree: true });
  addEventListener("load", () => setTimeout(() => mounting.disconnect(), MOST_MS));
  for (const type of ["click", "keydown"]) addEventListener(type, () => mounting.disconnect(), true);
})();
