// Svelte 5: await blocks, transitions (Web Animations and per-frame ones), tweens and springs.
import { readFileSync } from 'node:fs';
import { compile } from 'svelte/compiler';
import { bundle, script, shell, write } from '../lib.mjs';

const svelte = {
  name: 'svelte',
  setup: (builder) => builder.onLoad({ filter: /\.svelte$/ }, ({ path }) => ({
    contents: compile(readFileSync(path, 'utf8'), { filename: path, css: 'injected' }).js.code,
  })),
};

export default async function build(out) {
  await bundle(['svelte/main.js'], `${out}/assets`, { plugins: [svelte], conditions: ['production'] });
  write(`${out}/index.html`, shell(script('/svelte/assets/main.js'), '<main></main>'));
  return [
    { name: 'transitions', path: '/svelte/', text: ['Heather Way: 7 miles', 'Rowan Way: 27 miles', 'All 6 trails are listed'], no_text: ['Fetching'], html: ['letter-spacing:3px'] },
    { name: 'motion', path: '/svelte/totals', text: ['102 miles in all', 'Longest is 27 miles', 'From Heather Way to Rowan Way'] },
  ];
}
