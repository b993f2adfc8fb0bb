// The page's clock and timers. Left alone they keep real time; `advance` moves them ahead.
//
// Jumps are paid for from a budget, so that work which repeats for ever ends and distant timers (an idle logout) are
// never reached. `spent` is how much has been used, a timer's `at` is what it will be once that timer has fired, and
// `reach` is how far it may go. Progress extends the reach, but only for brief timers and for those set in reaction
// to it. Any other timer beyond the horizon is `far`: it sees no jump, and fires only if real time gets there.

/**
 * @typedef {object} Timer
 * @property {number} id
 * @property {Function} callback
 * @property {unknown[]} args
 * @property {number} delay
 * @property {boolean} repeats
 * @property {number} depth How many timers led to this one.
 * @property {number} due On the page's clock, or on the real one while the timer is far.
 * @property {number} at
 * @property {Timer[] | null} queue
 */

const BRIEF_MS = 300;
const FRAME_MS = 16;
/** HTML's shortest delay for deeply nested timers. Anything under it is a way to yield, not to wait. */
const YIELD_MS = 4;
const MOST_PROGRESS_MS = 4 * SETTINGS.horizon_ms;
/** A timer that makes requests waits this long for the network to be idle, or pollers would never let it be. */
const POLL_PATIENCE_MS = 2000;

/** @type {Map<number, Timer>} */
const timers = new Map();
/** @type {Timer[]} */
const nearTimers = [];
/** @type {Timer[]} */
const farTimers = [];
/** Timers set since progress was last judged. @type {Set<Timer>} */
const freshTimers = new Set();
/** @type {WeakSet<Function>} */
const pollers = new WeakSet();

const clock = {
  skew: 0,
  spent: 0,
  // The margin lets a timer of exactly the horizon fire, though a few frames came before it.
  horizon: SETTINGS.horizon_ms * 1.05,
  reach: SETTINGS.horizon_ms * 1.05,
  /** The shortest delay that a timer gets. It grows while costly repetition changes nothing. */
  stride: 0,
  /** Real milliseconds that timers have run since the page last changed. */
  effort: 0,
  /** Counts timers fired and messages sent. */
  activity: 0,
  requests: 0,
  /** While set, a step fires the timers and real time does not. */
  driven: false,
  /** Runs before a timer that waited, as a browser would have drawn a frame by then. */
  beforeWaking: nothing,
};
let lastTimerId = 0;
let timerDepth = 0;
let alarm = 0;
let alarmTime = Infinity;

const pageNow = () => realNow() + clock.skew;

/** @param {Timer} timer @param {Timer[]} queue */
function enqueue(timer, queue) {
  let low = 0;
  for (let high = queue.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (queue[middle].due <= timer.due) low = middle + 1;
    else high = middle;
  }
  queue.splice(low, 0, timer);
  timer.queue = queue;
}

/** @param {Timer} timer */
function dequeue(timer) {
  timer.queue?.splice(timer.queue.indexOf(timer), 1);
  timer.queue = null;
}

/** @param {Timer} timer */
function arm(timer) {
  const { delay, depth } = timer;
  const wait = delay >= YIELD_MS ? larger(delay, clock.stride) : depth > 5 ? YIELD_MS : delay;
  timer.at = clock.spent + wait;
  const near = delay <= BRIEF_MS || timer.at <= clock.horizon;
  timer.due = (near ? pageNow() : realNow()) + wait;
  enqueue(timer, near ? nearTimers : farTimers);
  if (!near && (clock.driven || !timer.repeats)) freshTimers.add(timer);
  setAlarm();
}

/** @param {Function} callback @param {number} delay @param {unknown[]} args */
function addTimer(callback, delay, args = [], repeats = false) {
  /** @type {Timer} */
  const timer = { id: ++lastTimerId, callback, args, delay, repeats, depth: timerDepth + 1, due: 0, at: 0, queue: null };
  timers.set(timer.id, timer);
  arm(timer);
  return timer.id;
}

/** @param {any} id */
function removeTimer(id) {
  const timer = timers.get(id | 0);
  if (!timer) return;
  timers.delete(timer.id);
  freshTimers.delete(timer);
  dequeue(timer);
}

/** Brings a far timer onto the page's clock. @param {Timer} timer */
function bringNear(timer) {
  if (timer.queue !== farTimers) return;
  dequeue(timer);
  timer.due += clock.skew;
  enqueue(timer, nearTimers);
}

/** Lets the clock go this much further, for brief timers and for those set since the last call. @param {number} ms */
function extendReach(ms) {
  if (ms > 0) clock.reach = larger(clock.reach, clock.spent + ms);
  for (const timer of freshTimers) if (timer.at <= clock.spent + ms) bringNear(timer);
  freshTimers.clear();
}

/** Moves the horizon for every timer, outwards or inwards. @param {number} ms */
function setHorizon(ms) {
  clock.horizon = clock.reach = ms;
  for (const timer of [...timers.values()]) {
    if (timer.at <= ms) {
      bringNear(timer);
    } else if (timer.queue === nearTimers && timer.delay > BRIEF_MS) {
      dequeue(timer);
      timer.due -= clock.skew;
      enqueue(timer, farTimers);
    }
  }
}

/** The next timer to fire, if the budget reaches it or one behind it. */
function nextTimer() {
  return nearTimers.some((timer) => timer.at <= clock.reach) ? nearTimers[0] : undefined;
}

/** Jumps to a time on the page's clock, unless it has passed. @param {number} time */
function advance(time) {
  clock.skew += larger(0, time - pageNow());
}

/** @param {Timer} timer */
async function fire(timer) {
  const requests = clock.requests;
  const started = realNow();
  dequeue(timer);
  freshTimers.delete(timer);
  if (!timer.repeats) timers.delete(timer.id);
  if (timer.delay >= YIELD_MS) clock.beforeWaking();
  clock.activity++;
  timerDepth = timer.depth++;
  runCallback(timer.callback, realm, timer.args);
  if (timers.has(timer.id)) arm(timer);
  await nextTask();
  timerDepth = 0;
  if (timer.delay >= YIELD_MS) clock.effort += realNow() - started;
  if (clock.requests !== requests && timer.delay > FRAME_MS) pollers.add(timer.callback);
}

/** The timer that real time reaches first, and when. @returns {[Timer | undefined, number]} */
function firstInRealTime() {
  let first = farTimers.at(0);
  let time = first ? first.due : Infinity;
  for (const timer of nearTimers) {
    const patience = pollers.has(timer.callback) ? POLL_PATIENCE_MS : 0;
    const due = timer.due - clock.skew + patience;
    if (due < time) [first, time] = [timer, due];
    if (!patience) break;
  }
  return [first, time];
}

function setAlarm() {
  if (clock.driven) return;
  const time = firstInRealTime()[1];
  if (time >= alarmTime) return;
  cancelRealTimeout(alarm);
  alarmTime = time;
  const wait = time - realNow();
  // A native timer of 0 would be clamped once nested.
  if (wait <= 0) postRealTask(ring);
  else alarm = realTimeout(ring, smaller(wait + 1, 2 ** 30));
}

async function ring() {
  alarmTime = -Infinity;
  const [timer, time] = firstInRealTime();
  if (timer && time <= realNow() && !clock.driven) await fire(timer);
  alarmTime = Infinity;
  setAlarm();
}

/** @type {Map<number, Function>} */
const frameCallbacks = new Map();
let lastFrameId = 0;
let frameTimer = 0;

function runFrameCallbacks() {
  frameTimer = 0;
  const time = pageNow();
  const last = lastFrameId;
  for (const [id, callback] of frameCallbacks) {
    if (id > last) break;
    frameCallbacks.delete(id);
    runCallback(callback, realm, [time]);
  }
}

function takeOverTime() {
  for (const name of ['setTimeout', 'setInterval']) {
    hook(realm, name, (_native, _self, [handler, delay, ...args]) => {
      // Only the browser can run a string as CSP and Trusted Types demand.
      const callback = typeof handler === 'function' ? handler : () => realTimeout(handler);
      return addTimer(callback, larger(0, delay | 0), args, name === 'setInterval');
    });
  }
  for (const name of ['clearTimeout', 'clearInterval', 'cancelIdleCallback']) {
    hook(realm, name, (_native, _self, [id]) => removeTimer(id));
  }
  hook(realm, 'requestAnimationFrame', (native, _self, [callback]) => {
    if (typeof callback !== 'function') return native(callback);
    frameCallbacks.set(++lastFrameId, callback);
    frameTimer ||= addTimer(runFrameCallbacks, FRAME_MS);
    return lastFrameId;
  });
  hook(realm, 'cancelAnimationFrame', (_native, _self, [id]) => void frameCallbacks.delete(id | 0));
  hook(realm, 'requestIdleCallback', (_native, _self, [callback]) =>
    addTimer(() => {
      const end = realNow() + 50;
      callback({ didTimeout: false, timeRemaining: () => larger(0, end - realNow()) });
    }, 1),
  );
  hook(realm.Scheduler.prototype, 'postTask', (native, self, [task, options]) => {
    clock.activity++;
    if (!(options?.delay > 0)) return invoke(native, self, [task, options]);
    return new Promise((resolve) => {
      addTimer(() => resolve(invoke(native, self, [task, { ...options, delay: 0 }])), options.delay);
    });
  });
  hook(AbortSignal, 'timeout', (_native, _self, [delay]) => {
    const controller = new AbortController();
    addTimer(() => controller.abort(new DOMException('signal timed out', 'TimeoutError')), +delay);
    return controller.signal;
  });

  const RealDate = Date;
  const realDate = Date.now;
  const { floor } = Math;
  const dateNow = () => floor(realDate() + clock.skew);
  hook(Performance.prototype, 'now', pageNow);
  hookAccessor(Event.prototype, 'timeStamp', 'get', (native, event) => invoke(native, event, []) + clock.skew);
  hookAccessor(realm.AnimationTimeline?.prototype ?? {}, 'currentTime', 'get', (native, timeline) => {
    const time = invoke(native, timeline, []);
    return typeof time === 'number' ? pageNow() : time;
  });
  const Now = realm.Temporal?.Now;
  hook(Now, 'instant', () => realm.Temporal.Instant.fromEpochMilliseconds(dateNow()));
  hook(Now, 'zonedDateTimeISO', (_native, _self, [zone]) => Now.instant().toZonedDateTimeISO(zone ?? Now.timeZoneId()));
  for (const part of ['DateTime', 'Date', 'Time']) {
    hook(Now, `plain${part}ISO`, (_native, _self, [zone]) => Now.zonedDateTimeISO(zone)[`toPlain${part}`]());
  }
  hook(RealDate, 'now', dateNow);
  realm.Date = RealDate.prototype.constructor = new OwnProxy(RealDate, {
    apply: () => `${new RealDate(dateNow())}`,
    construct: (target, args, kind) => build(target, args.length ? args : [dateNow()], kind),
  });
}

if (!SETTINGS.real_time) takeOverTime();
