// IntersectionObserver without frames. A target first hears where it really is. Later each one that is laid out is
// told that it has come into view, and never that it has left, so what it reveals stays, in any kind of scroller.

/**
 * @typedef {object} Sighting
 * @property {boolean | undefined} inView What the observer was last told.
 * @property {number} place Where the target was then, measured from the top of the content that scrolls.
 */

/** @type {WeakMap<IntersectionObserver, Function>} */
const observerCallbacks = new WeakMap();
/** @type {Map<IntersectionObserver, Map<Element, Sighting>>} */
const watched = new Map();
let greetingTimer = 0;

/** @param {IntersectionObserver} observer */
function rootBoxOf(observer) {
  const { root } = observer;
  const box = root instanceof Element ? boxOf(root) : new DOMRect(0, 0, view.innerWidth(), view.innerHeight());
  const [top, right, bottom, left] = observer.rootMargin.split(' ').map((margin, side) => {
    const whole = side % 2 ? box.width : box.height;
    return parseFloat(margin) * (margin.endsWith('%') ? whole / 100 : 1);
  });
  return new DOMRect(box.x - left, box.y - top, box.width + left + right, box.height + top + bottom);
}

/** @param {DOMRect} box @param {DOMRect} root */
const overlaps = (box, root) =>
  box.top <= root.bottom && box.bottom >= root.top && box.left <= root.right && box.right >= root.left;

/** @param {Element} target */
function placeOf(target) {
  let place = boxOf(target).top + view.scrollY();
  for (const scroller of scrolledBoxes()) if (scroller.contains(target)) place += scroller.scrollTop;
  return place;
}

/** @param {Element} target @param {DOMRect} root @param {boolean} inView */
function entryFor(target, root, inView) {
  let box = boxOf(target);
  if (inView && !overlaps(box, root)) box = new DOMRect(larger(root.x, 0), larger(root.y, 0), box.width, box.height);
  const entry = {
    target,
    time: pageNow(),
    isIntersecting: inView,
    isVisible: inView,
    intersectionRatio: inView ? 1 : 0,
    rootBounds: root,
    boundingClientRect: box,
    intersectionRect: inView ? box : new DOMRect(),
  };
  return Object.setPrototypeOf(entry, IntersectionObserverEntry.prototype);
}

/**
 * Tells each observer about those targets for which `news` gives a state. True if any was told.
 * @param {(target: Element, sighting: Sighting, root: DOMRect, siblings: Map<Element, Sighting>) => boolean | undefined} news
 */
function tellObservers(news) {
  /** @type {[IntersectionObserver, object[]][]} */
  const deliveries = [];
  // Everything is measured before any callback runs, or each callback would force another layout.
  for (const [observer, targets] of watched) {
    const root = rootBoxOf(observer);
    const entries = [];
    for (const [target, sighting] of targets) {
      const inView = news(target, sighting, root, targets);
      if (inView === undefined) continue;
      sighting.inView = inView;
      sighting.place = placeOf(target);
      entries.push(entryFor(target, root, inView));
    }
    if (entries.length) deliveries.push([observer, entries]);
  }
  for (const [observer, entries] of deliveries) {
    const callback = observerCallbacks.get(observer);
    if (callback && watched.has(observer)) runCallback(callback, observer, [entries, observer]);
  }
  return deliveries.length > 0;
}

/** Targets that were greeted in view. A feed in a box that does not grow would add them for ever. */
let greetingRounds = 0;

function greetTargets() {
  greetingTimer = 0;
  const allowed = greetingRounds < 3 * SETTINGS.lazy_rounds + 10;
  let greeted = false;
  tellObservers((target, sighting, root) => {
    if (sighting.inView !== undefined) return undefined;
    const inView = allowed && isRendered(target) && overlaps(boxOf(target), root);
    greeted ||= inView;
    return inView;
  });
  if (greeted) greetingRounds++;
}

/** Brings everything into view. What has been pushed down since, like the end of a feed, leaves and enters again. */
function revealTargets() {
  tellObservers((target, { inView, place }) => (inView && isRendered(target) && placeOf(target) > place + 1 ? false : undefined));
  return tellObservers((target, { inView }) => (!inView && isRendered(target) ? true : undefined));
}

/** Observers that follow the reader, to mark a menu or to set the title, hear of the top of the page last. */
function revisitTop() {
  /** @type {Map<object, boolean>} */
  const spread = new Map();
  return tellObservers((target, { inView }, root, siblings) => {
    if (!spread.has(siblings)) {
      spread.set(siblings, [...siblings].some(([other, told]) => told.inView && !overlaps(boxOf(other), root)));
    }
    return inView && spread.get(siblings) && overlaps(boxOf(target), root) ? true : undefined;
  });
}

if (!SETTINGS.real_time) {
  const { prototype } = IntersectionObserver;
  hookConstructor(window, 'IntersectionObserver', (observer, [callback]) => observerCallbacks.set(observer, callback));
  hook(prototype, 'observe', (native, observer, [target]) => {
    if (target?.nodeType !== 1) invoke(native, observer, [target]);
    const targets = watched.get(observer) ?? new Map();
    if (!targets.has(target)) targets.set(target, { inView: undefined, place: 0 });
    watched.set(observer, targets);
    greetingTimer ||= addTimer(greetTargets, YIELD_MS);
  });
  hook(prototype, 'unobserve', (_native, observer, [target]) => {
    watched.get(observer)?.delete(target);
    if (!watched.get(observer)?.size) watched.delete(observer);
  });
  hook(prototype, 'disconnect', (_native, observer) => void watched.delete(observer));
}
