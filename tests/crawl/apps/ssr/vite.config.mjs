import { redirects } from "stillframe";
import { prerender } from "stillframe/vite";

const manifest = {
  name: "manifest",
  teardown: ({ pages, emitFile }) =>
    emitFile({ filename: "pages.txt", contents: pages.map(({ path }) => path).join() }),
};

export default {
  environments: {
    client: { build: { outDir: "dist/client", rollupOptions: { input: "client.js" } } },
    ssr: { build: { outDir: "dist/server", copyPublicDir: false, rollupOptions: { input: "server.js" } } },
  },
  plugins: [
    prerender({
      mode: process.env.MODE,
      serverEntry: process.env.SERVER_ENTRY,
      filter: (path) => path !== "/private",
      integrations: [redirects(), manifest],
    }),
  ],
};
