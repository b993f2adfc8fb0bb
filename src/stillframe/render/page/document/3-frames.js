// Drawing is the largest cost that a page does not need. A real frame is asked for only when the page would notice
// its absence: to end an animation, or to tell a ResizeObserver of a new size.

const MOST_ANIMATION_ROUNDS = 12;
const MOST_RESIZE_FRAMES = 40;

const animationsInDocument = borrow(Document.prototype, 'getAnimations').bind(null, document);
const realFrame = requestAnimationFrame.bind(window);
/** The size that each observed element had at the last frame. @type {Map<Element, string>} */
const observedSizes = new OwnMap();
const drawing = { wanted: false, eventsDue: false, animationRounds: 0, resizeFrames: 0 };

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
  for (const animation of ending) animation.finish();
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

/** For browsers that draw by themselves. A hidden frame never draws, hence the limit. */
agent.awaitFrame = () =>
  new OwnPromise((resolve) => {
    realFrame(() => realTimeout(resolve));
    realTimeout(resolve, 250);
  });
