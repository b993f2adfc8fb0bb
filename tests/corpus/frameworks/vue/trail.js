import { defineAsyncComponent } from 'vue';
import { getJson } from '../data.js';

const Reports = defineAsyncComponent({
  loader: () => import('./reports.js'),
  loadingComponent: { template: '<p>Fetching reports</p>' },
  errorComponent: { template: '<p>Reports timed out</p>' },
  suspensible: false,
  timeout: 3000,
});

export default {
  props: ['id'],
  components: { Reports },
  setup: async ({ id }) => ({ trail: await getJson(`/_/file/data/trails/${id}.json?delay=200`) }),
  template: `<main>
    <h1>{{ trail.name }}</h1>
    <Teleport to="aside">Region: {{ trail.region }}</Teleport>
    <Reports :id="id" />
  </main>`,
};
