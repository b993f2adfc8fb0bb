// The start and the end of a visit, and what the driver may ask for in between.

const MOST_ERRORS = 20;
/** @type {string[]} */
const consoleErrors = [];
const setWindowName = /** @type {Function} */ (describe(window, 'name')?.set);

/** Calls none of the page's own `toString` methods. @param {unknown[]} parts */
function noteError(...parts) {
  if (consoleErrors.length >= MOST_ERRORS) return;
  const words = parts.map((part) => {
    if (part instanceof Error) return `${part.name}: ${part.message}`;
    return Object(part) === part ? '[object]' : String(part);
  });
  consoleErrors.push(words.join(' ').slice(0, 500).toWellFormed());
}

hook(console, 'error', (native, self, args) => {
  noteError(...args);
  return invoke(native, self, args);
});
listen(window, 'error', ({ message, filename, lineno }) => message && noteError(message, `(${filename}:${lineno})`));
listen(window, 'unhandledrejection', ({ reason }) => noteError('Unhandled rejection:', reason));

// Registering would spoil the tab and download a whole offline copy. A first visit is never served by the worker, so
// the page gets a registration that stays empty.
onFirstUse(navigator, 'serviceWorker', () => {
  const registration = Object.assign(new EventTarget(), {
    scope: `${location.origin}/`,
    installing: null,
    waiting: null,
    active: null,
    update: async () => {},
    unregister: async () => true,
    pushManager: { getSubscription: async () => null },
  });
  hook(ServiceWorkerContainer.prototype, 'register', () => OwnPromise.resolve(registration));
  hookAccessor(ServiceWorkerContainer.prototype, 'ready', 'get', () => OwnPromise.resolve(registration));
});

// These make the web components polyfill, where a page loads it, take the place of the native features.
if (SETTINGS.force_polyfill) {
  realm.customElements.forcePolyfill = true;
  realm.ShadyDOM = { force: true };
  realm.ShadyCSS = { shimcssproperties: true };
}

/** Matches through shadow roots, declarative ones too. Null if the selector does not parse. @param {string} selector */
function findDeep(selector) {
  /** @type {(root: ParentNode) => Element[]} */
  const within = (root) => [
    ...root.querySelectorAll(selector),
    ...[...root.querySelectorAll('*')].map(shadowRootOf).flatMap((shadow) => (shadow ? within(shadow) : [])),
  ];
  try {
    return within(document);
  } catch {
    return null;
  }
}

/** Says what a real scroll would have, to a page that gets no frames. @param {Element} scroller */
function noteScrolled(scroller) {
  scrolledTo.set(scroller, scroller.scrollTop);
  if (SETTINGS.real_time) return;
  scrollAndTell(scroller, scroller.scrollTop);
  surface.dwellUntil = 0;
  revealTargets();
}

/** @param {string} selector */
agent.count = (selector) => findDeep(selector)?.length ?? -1;

/** @param {string} selector */
agent.bringIntoView = (selector) => {
  const element = findDeep(selector)?.[0];
  element?.scrollIntoView({ block: 'center', behavior: 'instant' });
  if (element) noteScrolled(viewportScroller());
  return !!element;
};

/** Scrolls by part of a screen. False once every scroller is at its end. @param {number} fraction */
agent.stroll = (fraction) => {
  /** @param {Element} box */
  const moves = (box) => {
    const before = box.scrollTop;
    scrollBox(box, { top: before + box.clientHeight * fraction, behavior: 'instant' });
    if (box.scrollTop > before) noteScrolled(box);
    return box.scrollTop > before;
  };
  if (moves(viewportScroller())) return true;
  const inner = findEverywhere('*').find(
    (box) => box.scrollHeight > box.clientHeight + 1 && /auto|scroll/.test(styleOf(box).overflowY) && moves(box),
  );
  inner?.scrollIntoView({ block: 'nearest', behavior: 'instant' });
  return !!inner;
};

agent.goHome = goHome;
/** @param {{canonical: string | null}} facts */
function located(facts) {
  const canonical = facts.canonical ? (URL.parse(facts.canonical, document.baseURI)?.href ?? '') : facts.canonical;
  return { ...facts, canonical, url: location.href };
}

agent.facts = () => ({ ...located(pageFacts()), state: document.readyState });

/** Leaves the page as a picture of it should look, and says when its fonts and images have been asked for. */
agent.pose = async () => {
  keepRevealed();
  for (const layer of intruders()) {
    if (layer instanceof HTMLDialogElement) layer.close();
    /** @type {HTMLElement} */ (layer).style.setProperty('display', 'none', 'important');
  }
  drawing.animationRounds = 0;
  finishAnimations();
  boxOf(document.documentElement);
  await nextTask();
};

/** @param {SerializeOptions} options @param {number} mostChars */
agent.capture = (options, mostChars) => {
  keepRevealed();
  const { html, ...facts } = serialize(options);
  const fitting = html.length > mostChars ? null : html;
  return { html: fitting, ...located(facts), thin: isThin(), rejectedScripts, consoleErrors };
};

/** Called when the render is over and scripts are off. False if the tab must not be used again. */
agent.leave = () => {
  invoke(setWindowName, window, ['']);
  return wipeable;
};
