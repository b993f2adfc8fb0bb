import { prerender } from "stillframe/vite";

export default { plugins: [prerender({ embedData: Boolean(process.env.EMBED) })] };
