// Angular with zone.js, compiled in the browser: router, lazy routes, HttpClient, RxJS timers and @defer.
import { bundle, script, shell, write } from '../lib.mjs';

export default async function build(out) {
  await bundle(['angular/boot.js'], `${out}/assets`, {
    tsconfigRaw: { compilerOptions: { experimentalDecorators: true, useDefineForClassFields: false } },
    // zone.js cannot follow a native await.
    supported: { 'async-await': false },
  });
  write(`${out}/index.html`, shell(`<base href="/angular/">${script('/angular/assets/boot.js')}`, '<app-root>Starting</app-root>'));
  return [
    { name: 'list', path: '/angular/', text: ['Heather Way: 7 miles', 'Rowan Way: 27 miles', 'App is stable'], html: ['<title>All trails', '_ngcontent', 'rgb(20, 90, 50)'] },
    { name: 'deferred', path: '/angular/trail/3', text: ['Otter Way', 'Stage 3 of Otter Way is flooded', 'Allow 5 hours', 'Region: Hills'], no_text: ['Reports to come'], html: ['<title>Otter Way'] },
    { name: 'search', path: '/angular/search?q=cur', text: ['Match: Curlew Way', '12 huts open', 'Route of 41 miles planned'], no_text: ['Match: Otter Way'] },
    { name: 'live', path: '/angular/live', text: ['Wind 18 knots', 'Updated at'], max_seconds: 10 },
  ].map((c) => ({ ...c, no_text: ['Starting', ...c.no_text ?? []] }));
}
