// Goes into exported pages. Answers the first request for each piece of embedded data without the network.

(() => {
  /** @type {Record<string, [type: string, text: string]>} */
  const embedded = JSON.parse(document.getElementById("stillframe-data")?.textContent ?? "{}");
  const unused = new Map(Object.entries(embedded));

  /** @param {string | URL} address */
  const keyOf = (address) => {
    const url = new URL(address, document.baseURI);
    return (url.origin === location.origin ? "" : url.origin) + url.pathname + url.search;
  };

  /** @type {(method: string, address: string | URL) => [string, string] | undefined} */
  const take = (method, address) => {
    if (!unused.size || method.toUpperCase() !== "GET") return undefined;
    try {
      const key = keyOf(address);
      // Requests that are made together get the same answer.
      setTimeout(() => unused.delete(key));
      return unused.get(key);
    } catch {
      return undefined;
    }
  };

  Object.assign(window, {
    /** @param {string | URL} address */
    prerenderedData(address) {
      const found = embedded[keyOf(address)];
      return found && (found[0].includes("json") ? JSON.parse(found[1]) : found[1]);
    },
  });

  const realFetch = window.fetch;
  window.fetch = (input, options) => {
    const request = input instanceof Request ? input : undefined;
    const address = request?.url ?? String(input);
    const personal = new Headers(options?.headers ?? request?.headers).has("authorization");
    const aborted = (options?.signal ?? request?.signal)?.aborted;
    const found = personal || aborted ? undefined : take(options?.method ?? request?.method ?? "GET", address);
    if (!found) return realFetch(input, options);
    const [type, text] = found;
    const response = new Response(text, { headers: { "content-type": type } });
    Object.defineProperty(response, "url", { value: new URL(address, document.baseURI).href });
    // Reading a real body takes a task, and the browser may paint the spinner before it.
    return Promise.resolve(Object.assign(response, { text: async () => text, json: async () => JSON.parse(text) }));
  };

  const { open } = XMLHttpRequest.prototype;
  /** @this {XMLHttpRequest} @param {[string, string | URL, ...unknown[]]} given */
  XMLHttpRequest.prototype.open = function (...given) {
    const found = take(given[0], given[1]);
    if (found) given[1] = URL.createObjectURL(new Blob([found[1]], { type: found[0] }));
    Reflect.apply(open, this, given);
  };
})();
