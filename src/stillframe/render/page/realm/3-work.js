// Work that the page has handed to the browser and will hear of again: requests, storage, compilation, messages.

/** How long one piece of work may hold the clock. Some never end, such as an upgrade that is blocked. */
const WORK_MS = 8000;
/** The network is watched from outside, so this only has to cover the last hop of a body. */
const BODY_MS = 500;

/** @type {Set<{until: number}>} */
const openWork = new Set();
/** Open requests that the driver has not been told of. @type {Set<object>} */
const unreported = new Set();
/** Each with its mark. @type {Map<Response, string>} */
const unreadResponses = new Map();
/** @type {Map<string, number>} */
const markCounts = new Map();
/** The marks of open beacons, and the URLs of scripts that finish loading out of the driver's sight. @type {Set<string>} */
const unheeded = new Set();
/** Scripts that the browser would not run: a wrong type, a failed integrity check. @type {string[]} */
const rejectedScripts = [];
/** Cleared by anything that outlives the document. */
let wipeable = true;
let workEnded = nothing;

/** @returns {() => void} To be called when the work has ended. */
function beginWork(limit = WORK_MS) {
  const work = { until: realNow() + limit };
  openWork.add(work);
  return () => {
    openWork.delete(work);
    if (!openWork.size) workEnded();
  };
}

function workIsOpen() {
  const now = realNow();
  for (const work of openWork) if (work.until < now) openWork.delete(work);
  return openWork.size > 0;
}

/**
 * The page gets a new promise, so that a rejection which it does not handle is still reported.
 * @param {Promise<unknown>} promise
 * @param {(value?: any) => void} ended
 */
function whenSettled(promise, ended) {
  return invoke(promiseThen, promise, [
    (/** @type {unknown} */ value) => {
      ended(value);
      return value;
    },
    (/** @type {unknown} */ error) => {
      ended();
      throw error;
    },
  ]);
}

/** @param {any} owner @param {string} names Methods that return promises. */
function trackPromises(owner, names, limit = WORK_MS) {
  if (!owner) return;
  /** @type {Parameters<typeof hook>[2]} */
  const handler = (native, self, args) => whenSettled(invoke(native, self, args), beginWork(limit));
  for (const name of names.split(' ')) hook(owner, name, handler);
}

/** @param {any} owner @param {string} names @param {string} endings Events of the result, or else of the receiver. */
function trackEvents(owner, names, endings) {
  for (const name of names.split(' ')) {
    hook(owner, name, (native, self, args) => {
      const result = invoke(native, self, args);
      const source = result ?? self;
      const end = beginWork();
      for (const type of endings.split(' ')) listen(source, type, (event) => event.target === source && end());
      return result;
    });
  }
}

/**
 * Runs `prepare` when the page first asks for a feature, since hooking all of them in every document is slow.
 * @param {any} owner @param {string} name @param {() => void} prepare
 */
function onFirstUse(owner, name, prepare) {
  while (owner && !describe(owner, name)) owner = Object.getPrototypeOf(owner);
  let used = false;
  if (!owner) return;
  hookAccessor(owner, name, 'get', (native, self) => {
    if (!used) prepare();
    used = true;
    return invoke(native, self, []);
  });
}

/** @returns {() => void} To be called when the request has been answered. */
function beginRequest() {
  const request = {};
  clock.requests++;
  unreported.add(request);
  return () => void unreported.delete(request);
}

/** @param {string} reference */
function resolveUrl(reference) {
  return URL.parse(reference, realm.document?.baseURI ?? realm.location.href)?.href.split('#')[0] ?? '';
}

/** The driver counts the same way, which tells apart several fetches of one URL. @param {string} stage @param {string} url */
function markOf(stage, url) {
  const key = `${stage} ${url}`;
  markCounts.set(key, (markCounts.get(key) ?? 0) + 1);
  return `${key} ${markCounts.get(key)}`;
}

/** Chromium never finishes an uncacheable request whose body is not read. */
function unheededMarks() {
  for (const response of unreadResponses.keys()) {
    if (response.bodyUsed || response.body?.locked !== false) unreadResponses.delete(response);
  }
  return [...unheeded, ...unreadResponses.values()];
}

hook(realm, 'fetch', (native, self, args) => {
  const [resource, options] = args;
  const promise = invoke(native, self, args);
  const url = typeof resource === 'string' ? resource : (resource?.url ?? resource?.href ?? '');
  const mark = url.startsWith('data:') ? '' : markOf('request', resolveUrl(url));
  const writes = `${options?.method ?? resource?.method ?? 'GET'}`.toUpperCase() !== 'GET';
  if (writes && (options?.keepalive ?? resource?.keepalive)) unheeded.add(mark);
  const end = beginRequest();
  return whenSettled(promise, (response) => {
    end();
    unheeded.delete(mark);
    if (response && mark) unreadResponses.set(response, markOf('response', response.url));
  });
});
hook(Response.prototype, 'clone', (native, self) => {
  unreadResponses.delete(self);
  return invoke(native, self, []);
});
hook(realm.XMLHttpRequest?.prototype, 'send', (native, self, args) => {
  const end = beginRequest();
  listen(self, 'loadend', end);
  return invoke(native, self, args);
});
trackPromises(Response.prototype, 'json text blob arrayBuffer bytes formData', BODY_MS);
trackPromises(Blob.prototype, 'text arrayBuffer bytes');
trackPromises(realm.WebAssembly, 'compile instantiate compileStreaming instantiateStreaming');
trackPromises(realm, 'createImageBitmap');
hook(realm.HTMLCanvasElement?.prototype, 'toBlob', (native, canvas, [callback, ...rest]) => {
  const end = beginWork();
  const deliver = (/** @type {Blob | null} */ blob) => {
    end();
    callback(blob);
  };
  return invoke(native, canvas, [deliver, ...rest]);
});
trackEvents(FileReader.prototype, 'readAsText readAsDataURL readAsArrayBuffer readAsBinaryString', 'loadend');

onFirstUse(realm, 'indexedDB', () => {
  trackEvents(IDBFactory.prototype, 'open deleteDatabase', 'success error');
  trackEvents(IDBDatabase.prototype, 'transaction', 'complete abort');
  trackPromises(IDBFactory.prototype, 'databases');
});
onFirstUse(realm, 'crypto', () => {
  const methods = 'digest encrypt decrypt sign verify generateKey importKey exportKey deriveKey deriveBits';
  trackPromises(realm.SubtleCrypto?.prototype, `${methods} wrapKey unwrapKey`);
});
onFirstUse(realm, 'caches', () => {
  trackPromises(CacheStorage.prototype, 'open match has keys delete');
  trackPromises(Cache.prototype, 'match matchAll add addAll put keys delete');
});
onFirstUse(realm, 'cookieStore', () => trackPromises(realm.CookieStore.prototype, 'get getAll set delete'));
onFirstUse(navigator, 'mediaDevices', () => trackPromises(MediaDevices.prototype, 'enumerateDevices'));
onFirstUse(navigator, 'permissions', () => trackPromises(Permissions.prototype, 'query'));
onFirstUse(navigator, 'userAgentData', () => trackPromises(realm.NavigatorUAData.prototype, 'getHighEntropyValues'));
onFirstUse(navigator, 'storage', () => {
  trackPromises(StorageManager.prototype, 'estimate persist persisted getDirectory');
  trackPromises(FileSystemDirectoryHandle.prototype, 'getFileHandle getDirectoryHandle removeEntry');
  trackPromises(FileSystemFileHandle.prototype, 'getFile createWritable');
});
// A lock may be held for good, so only the wait for it counts.
onFirstUse(navigator, 'locks', () => trackPromises(LockManager.prototype, 'request query', 200));

/** @type {Parameters<typeof hook>[2]} */
function countActivity(native, self, args) {
  clock.activity++;
  return invoke(native, self, args);
}
hook(MessagePort.prototype, 'postMessage', countActivity);
hook(realm.Worker?.prototype, 'postMessage', countActivity);
hook(realm.Scheduler.prototype, 'yield', countActivity);
// A window's postMessage depends on who calls it, so there the arrival is counted instead.
if (realm.document) listen(realm, 'message', () => clock.activity++);
else hook(realm, 'postMessage', countActivity);
/** These travel through the browser process, and nothing says when they have arrived. @type {Parameters<typeof hook>[2]} */
function allowRoundTrip(native, self, args) {
  beginWork(50);
  return countActivity(native, self, args);
}
hook(BroadcastChannel.prototype, 'postMessage', allowRoundTrip);
for (const name of ['back', 'forward', 'go']) hook(realm.History?.prototype, name, allowRoundTrip);

/** Workers that have not failed. The driver waits until it has met as many. */
let workers = 0;
/** @type {WeakMap<Worker, () => void>} */
const workerEndings = new WeakMap();
hookConstructor(realm, 'Worker', (worker, [url]) => {
  let counted = 1;
  workers++;
  const forget = () => {
    workers -= counted;
    counted = 0;
  };
  listen(worker, 'error', ({ message }) => {
    forget();
    if (message === undefined) rejectedScripts.push(resolveUrl(url));
  });
  workerEndings.set(worker, forget);
});
hook(realm.Worker?.prototype, 'terminate', (native, worker) => {
  workerEndings.get(worker)?.();
  invoke(native, worker, []);
});

// The driver cannot see into a shared worker, so its first answer is awaited in real time.
hookConstructor(realm, 'SharedWorker', (worker, [url]) => {
  unheeded.add(resolveUrl(url));
  wipeable = false;
  const end = beginWork(2000);
  listen(worker.port, 'message', end);
  listen(worker, 'error', end);
});
// Interception never sees a socket. Port 1 is one that browsers refuse by themselves, with the usual error event.
if (SETTINGS.blocked_sockets.length) {
  realm.WebSocket = new OwnProxy(WebSocket, {
    construct(target, [address, ...rest], kind) {
      const url = URL.parse(address, realm.document?.baseURI ?? realm.location.href);
      if (url && SETTINGS.blocked_sockets.some((part) => url.href.includes(part))) url.port = '1';
      return build(target, [url ?? address, ...rest], kind);
    },
  });
}

hook(realm, 'fetchLater', (native, self, args) => {
  wipeable = false;
  return invoke(native, self, args);
});
