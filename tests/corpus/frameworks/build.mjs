// Builds apps on other frameworks and widgets, and their expectations (cases.json), into OUT_DIR.
// Usage: npm install --ignore-scripts && node build.mjs OUT_DIR
import { resolve } from 'node:path';
import { write } from './lib.mjs';

if (!process.argv[2]) throw new Error('usage: node build.mjs OUT_DIR');
const out = resolve(process.argv[2]);
process.chdir(import.meta.dirname);

const trails = ['Heather', 'Granite', 'Otter', 'Bracken', 'Curlew', 'Rowan'].map((name, i) => ({
  id: i + 1, name: `${name} Way`, miles: 7 + i * 4, region: i % 2 ? 'Coast' : 'Hills',
}));
write(`${out}/data/trails.json`, trails);
for (const trail of trails) {
  write(`${out}/data/trails/${trail.id}.json`, trail);
  write(`${out}/data/reports/${trail.id}.json`, ['dry', 'muddy', 'flooded'].map((state, i) => `Stage ${i + 1} of ${trail.name} is ${state}`));
}

const cases = [];
for (const kind of ['angular', 'vue', 'svelte', 'query', 'widgets']) {
  const { default: build } = await import(`./${kind}/build.mjs`);
  for (const c of await build(`${out}/${kind}`)) cases.push({ ...c, name: `${kind}-${c.name}`, kind });
}
write(`${out}/cases.json`, JSON.stringify(cases, null, 1));
console.log(`${cases.length} cases in ${out}`);
