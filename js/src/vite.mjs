import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { moduleTransport, runPrerender } from "./index.mjs";

export function prerender({ serverEntry, outDir, ...options } = {}) {
  return {
    name: "stillframe",
    apply: "build",
    config: (config) => ({
      define: { "import.meta.env.PRERENDER_MODE": JSON.stringify(options.mode ?? "static") },
      // Without a builder, `vite build` leaves out every environment but the client.
      ...(config.environments?.ssr && !config.build?.ssr && { builder: {} }),
    }),
    buildApp: {
      order: "post",
      async handler(builder) {
        const { environments, config } = builder;
        // Vite builds them only after this hook, unless a framework has taken that over.
        if (!Object.values(environments).some(({ isBuilt }) => isBuilt)) {
          for (const environment of Object.values(environments)) await builder.build(environment);
        }
        const folderOf = (environment) => resolve(config.root, environment.config.build.outDir);
        const client = outDir
          ? resolve(config.root, outDir)
          : environments.client
            ? folderOf(environments.client)
            : resolve(config.root, "dist/client");
        const ssr = environments.ssr?.isBuilt && environments.ssr;
        const base = /^\/(?!\/)/.test(config.base) ? config.base : "/"; // It may be relative, or a CDN's.
        let source = { target: client, render: true, base };
        if (serverEntry || ssr) {
          const entries = serverEntry
            ? [resolve(config.root, serverEntry)]
            : ["server.js", "server.mjs"].map((name) => resolve(folderOf(ssr), name));
          const entry = entries.find((file) => existsSync(file));
          if (!entry && !ssr && environments.client) {
            return config.logger.warn(`stillframe: nothing is exported until ${entries[0]} has been built`);
          }
          if (!entry)
            throw new Error(`there is no ${entries[0]}; set serverEntry to the built module that exports the handler`);
          source = { transport: await moduleTransport(entry), base };
        }
        const result = await runPrerender({ ...source, ...options, outDir: client });
        for (const note of result.notes) config.logger.warn(note);
        config.logger.info(`stillframe: ${result.summary}`);
      },
    },
  };
}
