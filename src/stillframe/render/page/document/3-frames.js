// Drawing is the largest cost that a page does not need. A real frame is asked for only when the page would notice
// its absence: to end an animation, or to tell a ResizeObserver of a new size.

const MOST_ANIMATION_ROUNDS = 12;
const MOST_RESIZE_FRAMES = 40;
const FRAME_PATIENCE_MS = 2000;

const animationsInDocument = borrow(Document.prototype, 'getAnimations').bind(null, document);
const finishAnimation = borrow(Animation.prototype, 'finish');
/** The size that each observed element had at the last frame. @type {Map<Element, string>} */
const observedSizes = new Map();
const drawing = { awaitedUntil: 0, eventsDue: false, heedsAnimations: false, animationRounds: 0, resizeFrames: 0 };

hook(ResizeObserver.prototype, 'observe', (native, observer, args) => {
  invoke(native, observer, args);
  observedSizes.set(args[0], '');
});

/** @type {Parameters<typeof hook>[2]} */
function expectAnimationEvent(native, self, args) {
  drawing.eventsDue = true;
  return invoke(native, self, args);
}
hook(Element.prototype, 'animate', expectAnimationEvent);
for (const name of ['play', 'finish', 'cancel']) hook(Animation.prototype, name, expectAnimationEvent);

/** Transitions start only between two resolved styles, and listing animations resolves them without a layout. */
clock.beforeWaking = animationsInDocument;

function noticeResizes() {
  if (drawing.resizeFrames >= MOST_RESIZE_FRAMES) return false;
  let resized = false;
  for (const [element, known] of observedSizes) {
    const box = boxOf(element);
    const size = `${box.width} ${box.height}`;
    resized ||= size !== known;
    observedSizes.set(element, size);
  }
  if (resized) drawing.resizeFrames++;
  return resized;
}

/** @param {Animation} animation */
function isHeeded(animation) {
  if (drawing.heedsAnimations || !('animationName' in animation || 'transitionProperty' in animation)) return true;
  for (let node = /** @type {any} */ (animation.effect)?.target; node; node = node.parentNode ?? node.host ?? node.defaultView) {
    if (node.onanimationend || node.ontransitionend || node.onanimationstart) return true;
  }
  return !!animation.onfinish;
}

/** Ends the animations that would end within the horizon. True if any has an event to fire. */
function finishAnimations() {
  if (SETTINGS.real_time || drawing.animationRounds >= MOST_ANIMATION_ROUNDS) return false;
  /** @type {Animation[]} */
  const animations = animationsInDocument();
  for (const root of attachedRoots.values()) if (root.isConnected) animations.push(...root.getAnimations());
  const ending = animations.filter((animation) => {
    if (animation.playState !== 'running' || !animation.playbackRate) return false;
    const end = animation.effect?.getComputedTiming().endTime;
    return typeof end === 'number' && end / Math.abs(animation.playbackRate) <= SETTINGS.horizon_ms;
  });
  for (const animation of ending) {
    drawing.eventsDue ||= isHeeded(animation);
    finishAnimation(animation);
  }
  const due = drawing.eventsDue;
  drawing.eventsDue = false;
  if (due) drawing.animationRounds++;
  return due;
}

// A view transition calls back only after a frame, and then holds rendering; the end result is the same without it.
if (!SETTINGS.real_time) {
  hook(Document.prototype, 'startViewTransition', (native, self, args) => {
    const transition = invoke(native, self, args);
    const quiet = () => invoke(promiseThen, transition.ready, [nothing, nothing]);
    quiet();
    transition.skipTransition();
    return transition;
  });
}

/** A frame that the driver asks for may not reach this document, so the wish stands until one has. */
function wantFrame() {
  if (!isTop) return;
  drawing.awaitedUntil = realNow() + FRAME_PATIENCE_MS;
  realFrame(() => (drawing.awaitedUntil = 0));
}

const awaitsFrame = () => realNow() < drawing.awaitedUntil;
