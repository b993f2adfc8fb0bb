import type { Plugin } from "vite";
import type { PrerenderOptions } from "./index.mjs";

export interface PrerenderPluginOptions extends PrerenderOptions {
  /** The built module that exports the handler. By default `server.js` in the ssr environment's output. */
  serverEntry?: string;
  /** By default the client environment's output. */
  outDir?: string;
}

/** Exports the site after the build: through the server's handler, or in the browser if there is no server. */
export function prerender(options?: PrerenderPluginOptions): Plugin;
