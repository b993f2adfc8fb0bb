// One step towards a finished page. The driver outside watches the network and calls `step` again until it is done.

/** How far one step moves the clock on its own word. A request that only the driver sees may have started meanwhile. */
const LEEWAY_MS = 100;
/** The leeway grows to this while step after step starts no request. */
const MOST_LEEWAY_MS = 600;
/** How long one step keeps the driver waiting, in real time. */
const STEP_MS = 100;
/** Timers may run this long without changing anything before they are slowed down. */
const FREE_EFFORT_MS = 100;

/** What a document adds to a step. In a worker these stay as they are. */
const surface = {
  /** Catches up on what the browser would have done by itself. True if the page's code ran. */
  catchUp: () => false,
  /** Judges progress, and sets the clock's budget. @param {StepOrders} _orders */
  review(_orders) {},
  /** True while only the browser can move things on. */
  blocked: () => false,
  /** Comes before a long jump and before the end. True if the page needs a frame first. */
  prepareJump: () => false,
  /** One move towards lazy content. True if the page's code ran. */
  explore: () => false,
  /** The time on the page's clock up to which `explore` wants timers to run first. */
  dwellUntil: 0,
  /** False while the page says that it is not ready. */
  mayEnd: () => true,
  /** @param {boolean} _idle @returns {object} */
  facts: (_idle) => ({}),
};

const matchesMedia = realm.matchMedia?.bind(realm);
let reportedActivity = -1;
let reportedWorkers = 0;
let calmSteps = 0;

/** Waits until every queued task has run, or until `deadline`. @param {number} deadline */
async function drain(deadline) {
  for (;;) {
    const before = clock.activity;
    const emptied = await new Promise((resolve) => {
      const limit = realTimeout(resolve, larger(deadline - realNow(), 1) + STEP_MS);
      const end = () => {
        cancelRealTimeout(limit);
        resolve(true);
      };
      if (workIsOpen()) workEnded = () => postRealTask(end, { priority: 'background' });
      else postRealTask(end, { priority: 'background' });
    });
    workEnded = nothing;
    if (emptied && !surface.catchUp() && clock.activity === before && !workIsOpen()) return true;
    if (realNow() > deadline) return false;
  }
}

/** Runs the page as far as is safe. True if nothing is left. @param {StepOrders} orders */
async function drive(orders) {
  const deadline = realNow() + STEP_MS;
  calmSteps = orders.calm ? calmSteps + 1 : 0;
  let leeway = smaller(larger(calmSteps, 1) * LEEWAY_MS, MOST_LEEWAY_MS);
  if (!(await drain(deadline))) return false;
  surface.review(orders);
  while (!unreported.size && workers <= reportedWorkers && !surface.blocked()) {
    const timer = nextTimer();
    const dwelling = surface.dwellUntil > pageNow();
    if (timer && (!dwelling || timer.due <= surface.dwellUntil)) {
      const jump = timer.due - pageNow();
      if (jump > leeway) {
        if (!orders.calm || clock.activity !== reportedActivity) return false;
        if (jump > BRIEF_MS && surface.prepareJump()) return false;
        leeway = LEEWAY_MS;
      } else {
        leeway -= larger(jump, 0);
      }
      advance(timer.due);
      clock.spent = larger(clock.spent, timer.at);
      clock.stride = clock.effort > FREE_EFFORT_MS ? smaller(clock.effort, BRIEF_MS) : 0;
      await fire(timer);
    } else if (dwelling) {
      advance(surface.dwellUntil + 1);
      if (!surface.explore()) continue;
    } else {
      // What the last timers did may have earned more time.
      surface.review({});
      if (nextTimer()) continue;
      if (surface.prepareJump()) return false;
      if (!surface.explore()) return surface.mayEnd();
    }
    if (!(await drain(deadline)) || realNow() > deadline) return false;
  }
  return false;
}

/** @param {StepOrders} orders @returns {Promise<StepReport>} */
async function step(orders) {
  // Where a sandbox forbids scripts no task of ours would ever run, and the page has none.
  let done = !!matchesMedia?.('(scripting: none)').matches;
  if (orders.idle && !done) {
    clock.driven = true;
    try {
      done = await drive(orders);
    } finally {
      clock.driven = false;
      setAlarm();
    }
  } else {
    surface.catchUp();
  }
  unreported.clear();
  reportedWorkers = workers;
  reportedActivity = clock.activity;
  return { done, activity: clock.activity, workers, unheeded: unheededMarks(), ...surface.facts(!!orders.idle) };
}

/** Everything that the driver may call. @type {Record<string, Function>} */
const agent = { step };
define(realm, '__stillframe', { value: agent });
