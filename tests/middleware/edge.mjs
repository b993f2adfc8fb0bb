// Runs deploy/worker.mjs on Node as a CDN would: node edge.mjs PORT ORIGIN
import { createServer } from "node:http";
import worker from "../../deploy/worker.mjs";

const [port, origin] = process.argv.slice(2);

// On the CDN, fetching the visitor's own request reaches the origin.
const direct = fetch;
globalThis.fetch = (input, options) => {
  if (!(input instanceof Request)) return direct(input, options);
  const { pathname, search } = new URL(input.url);
  return direct(origin + pathname + search, { method: input.method, headers: input.headers, ...options });
};

createServer(async ({ method, url, headers }, response) => {
  const reply = await worker.fetch(new Request(`http://${headers.host}${url}`, { method, headers }), process.env);
  response.writeHead(reply.status, Object.fromEntries(reply.headers));
  response.end(Buffer.from(await reply.arrayBuffer()));
}).listen(Number(port), "127.0.0.1");
