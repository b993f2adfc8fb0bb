import { mount } from 'svelte';

const page = location.pathname.endsWith('/totals') ? import('./Totals.svelte') : import('./List.svelte');
mount((await page).default, { target: document.querySelector('main') });
