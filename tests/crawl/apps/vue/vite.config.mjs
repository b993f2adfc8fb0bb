import { sitemap } from "stillframe";
import { prerender } from "stillframe/vite";

export default {
  plugins: [prerender({ embedData: true, integrations: [sitemap({ hostname: "https://birds.example" })] })],
};
