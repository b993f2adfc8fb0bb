import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { build } from 'esbuild';

export function write(file, data) {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, typeof data === 'string' ? data : JSON.stringify(data));
}

export const bundle = (entryPoints, outdir, { define, ...options } = {}) => build({
  entryPoints, outdir, bundle: true, splitting: true, format: 'esm', minify: true, logLevel: 'error',
  define: { 'process.env.NODE_ENV': '"production"', ...define }, ...options,
});

// The footer gives every page enough text to look finished before its scripts have run.
export const shell = (head, body) => `<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Footpaths</title><link rel="icon" href="data:,">${head}</head>
<body>${body}
<footer>Distances are measured along the signed route and rounded to the nearest mile. Conditions change quickly on
high ground, so check the forecast, carry a map and tell someone when you expect to be back before you set out.</footer>
</body></html>
`;

export const script = (src) => `<script type="module" src="${src}"></script>`;
