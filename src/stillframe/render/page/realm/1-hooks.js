// Private references to the built-ins (agent.py keeps the common constructors),
// and the two ways in which the agent gets between them and the page.
// The files in this folder run in documents and in workers, in the order of their names.

/** @type {any} */
const realm = globalThis;
const { apply: invoke, construct: build } = Reflect;
const { defineProperty: define, getOwnPropertyDescriptor: describe } = Object;
const { max: larger, min: smaller } = Math;
const OwnProxy = Proxy;
const promiseThen = Promise.prototype.then;
const nativeListen = EventTarget.prototype.addEventListener;
const nativeDispatch = EventTarget.prototype.dispatchEvent;
const complain = reportError.bind(realm);
const realTimeout = /** @type {(callback: unknown, ms?: number) => number} */ (setTimeout.bind(realm));
const cancelRealTimeout = clearTimeout.bind(realm);
const realFrame = realm.requestAnimationFrame?.bind(realm);
const realNow = /** @type {() => number} */ (performance.now.bind(performance));
const postRealTask = realm.scheduler.postTask.bind(realm.scheduler);

/**
 * Routes calls of a method through `handler`. A proxy keeps its name, its length and its look of native code.
 * @param {any} owner Missing where the realm lacks the feature.
 * @param {string} name
 * @param {(native: any, self: any, args: any[]) => any} handler
 */
function hook(owner, name, handler) {
  const native = owner?.[name];
  if (native) owner[name] = new OwnProxy(native, { apply: handler });
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {(made: any, args: any[]) => void} notice Called with each new instance.
 */
function hookConstructor(owner, name, notice) {
  const native = owner[name];
  if (!native) return;
  owner[name] = native.prototype.constructor = new OwnProxy(native, {
    construct(target, args, kind) {
      const made = build(target, args, kind);
      notice(made, args);
      return made;
    },
  });
}

/**
 * @param {any} owner
 * @param {string} name
 * @param {'get' | 'set'} side
 * @param {(native: any, self: any, args: any[]) => any} handler
 * @param {any} [definer] The prototype that has the accessor, if `owner` only inherits it.
 */
function hookAccessor(owner, name, side, handler, definer = owner) {
  const accessor = describe(definer, name);
  hook(accessor, side, handler);
  if (accessor) define(owner, name, accessor);
}

/**
 * @param {EventTarget} target
 * @param {string} type
 * @param {(event: any) => void} listener
 */
function listen(target, type, listener) {
  invoke(nativeListen, target, [type, listener, true]);
}

/**
 * @param {EventTarget} target
 * @param {string} type
 */
function announce(target, type, bubbles = false) {
  invoke(nativeDispatch, target, [new Event(type, { bubbles })]);
}

/**
 * Runs the page's callback as the browser would: what it throws is reported, and stops nothing else.
 * @param {Function} callback
 * @param {unknown} self
 * @param {unknown[]} args
 */
function runCallback(callback, self, args) {
  try {
    invoke(callback, self, args);
  } catch (error) {
    complain(error);
  }
}

function nothing() {}

/** Lets microtasks, and tasks that are queued already, run. @returns {Promise<void>} */
const nextTask = () => postRealTask(nothing);
