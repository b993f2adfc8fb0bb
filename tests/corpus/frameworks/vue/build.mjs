// Vue 3: router, async components, Suspense, Transition and Teleport.
import { bundle, script, shell, write } from '../lib.mjs';

const STYLE = `<style>
.fade-enter-active, .fade-leave-active { transition: opacity 500ms; }
.fade-enter-from, .fade-leave-to { opacity: 0; }
</style>`;

export default async function build(out) {
  await bundle(['vue/main.js'], `${out}/assets`, {
    alias: { vue: 'vue/dist/vue.esm-bundler.js' },
    define: { __VUE_OPTIONS_API__: 'true', __VUE_PROD_DEVTOOLS__: 'false', __VUE_PROD_HYDRATION_MISMATCH_DETAILS__: 'false' },
  });
  write(`${out}/index.html`, shell(STYLE + script('/vue/assets/main.js'), '<div id="app"></div><aside></aside>'));
  return [
    { name: 'list', path: '/vue/', text: ['Heather Way: 7 miles', 'Rowan Way: 27 miles'] },
    { name: 'suspense', path: '/vue/trail/2', text: ['Granite Way', 'Stage 3 of Granite Way is flooded', 'Region: Coast'] },
    { name: 'steps', path: '/vue/steps', text: ['Step 3: set out'], no_text: ['Step 1', 'Step 2'] },
  ].map((c) => ({ ...c, no_text: ['Fetching', ...c.no_text ?? []], no_html: ['class="fade-'] }));
}
