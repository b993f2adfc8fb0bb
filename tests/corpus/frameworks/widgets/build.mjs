// Server-written pages, each enhanced by one widely used library.
import { existsSync } from 'node:fs';
import { bundle, script, shell, write } from '../lib.mjs';

const GAP = '<div style="height: 2200px"></div>';
const PLACES = ['summit', 'ford', 'bothy'];
const spread = (markup) => PLACES.map((place, i) => GAP + markup(place, i)).join('') + GAP;
const reveals = spread((place) => `<p data-aos="fade-up" id="${place}">About the ${place}</p>`);
const revealed = PLACES.map((place) => `id="${place}" class="aos-init aos-animate"`);

const PAGES = [
  {
    name: 'swiper',
    body: '<div class="swiper"><div class="swiper-wrapper"></div><div class="swiper-pagination"></div></div>',
    text: ['Walk the Heather Way', 'Walk the Rowan Way'], html: ['swiper-initialized', 'swiper-pagination-bullet-active'], max_seconds: 10,
  },
  {
    name: 'lazysizes',
    body: spread((place) => `<figure><img class="lazyload" data-src="/widgets/${place}.svg" alt="the ${place}" width="320" height="180"><figcaption></figcaption></figure>`),
    text: PLACES.map((place) => `View from the ${place}`), html: PLACES.map((place) => ` src="/widgets/${place}.svg"`),
  },
  { name: 'aos-once', library: 'aos', main: ' data-once', body: reveals, html: revealed },
  // By default AOS hides a section again when the page scrolls back up, and a snapshot has no script to show it.
  { name: 'aos', body: reveals, html: revealed, snapshot_only: ['html'] },
  {
    name: 'gsap',
    body: `<p id="curtain">Please wait</p><h1></h1><p id="compass">N</p>${spread((place, i) => `<p><b data-to="${140 * (i + 1)}">0</b> visits to the ${place}</p>`)}`,
    text: ['Six trails to walk', '140 visits to the summit', '280 visits to the ford', '420 visits to the bothy'], no_text: ['Please wait'], max_seconds: 10,
  },
  {
    name: 'jquery',
    body: '<h1></h1><p id="spinner">Please wait</p>',
    text: ['102 miles in all', 'Guide to the Rowan Way', '6 guides shown'], no_text: ['Please wait'], no_html: ['display: none', 'overflow: hidden'],
  },
  {
    name: 'alpine',
    body: `<div x-data="trails" x-cloak>
      <template x-for="trail in shown" :key="trail.id"><p x-text="'Walk the ' + trail.name"></p></template>
      <p x-show="region" x-transition.duration.600ms x-text="shown.length + ' trails on the ' + region"></p></div>`,
    text: ['Walk the Granite Way', '3 trails on the Coast'], no_text: ['Heather Way'], no_html: ['x-cloak', 'display: none', 'opacity: 0'],
  },
  {
    name: 'htmx',
    body: `<div hx-get="/widgets/parts/notice.html" hx-trigger="load delay:800ms" hx-swap="innerHTML swap:300ms settle:300ms">Please wait</div>
      <div hx-get="/widgets/parts/tide.html" hx-trigger="load, every 2s"></div>
      ${GAP}<div hx-get="/widgets/parts/1.html" hx-trigger="revealed" hx-swap="outerHTML">Please wait</div>`,
    text: ['The bridge has reopened', 'The tide is out', 'Diary page 1', 'Diary page 3'], no_text: ['Please wait'], max_seconds: 10,
  },
  {
    name: 'd3',
    body: '<svg viewBox="0 0 640 260"></svg>',
    text: ['Heather Way 7 mi', 'Rowan Way 27 mi', '6 trails charted'], html: ['width="140"', 'width="540"'],
  },
];

export default async function build(out) {
  await bundle([...new Set(PAGES.map(({ name, library = name }) => `./widgets/${library}.js`))], `${out}/assets`);
  for (const place of PLACES) {
    write(`${out}/${place}.svg`, '<svg xmlns="http://www.w3.org/2000/svg" width="320" height="180"><path d="M0 180 160 0l160 180z"/></svg>');
  }
  write(`${out}/parts/notice.html`, '<p>The bridge has reopened</p>');
  write(`${out}/parts/tide.html`, '<p>The tide is out</p>');
  for (const page of [1, 2, 3]) {
    const next = `<div hx-get="/widgets/parts/${page + 1}.html" hx-trigger="revealed" hx-swap="outerHTML">Please wait</div>`;
    write(`${out}/parts/${page}.html`, `<p style="height: 1500px">Diary page ${page}</p>${page < 3 ? next : ''}`);
  }
  return PAGES.map(({ name, library = name, main = '', body, ...expected }) => {
    const style = existsSync(`${out}/assets/${library}.css`) ? `<link rel="stylesheet" href="/widgets/assets/${library}.css">` : '';
    write(`${out}/${name}.html`, shell(style + script(`/widgets/assets/${library}.js`), `<main${main}>${body}</main>`));
    return { name, path: `/widgets/${name}.html`, ...expected };
  });
}
