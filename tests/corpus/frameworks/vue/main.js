import { createApp, ref } from 'vue';
import { createRouter, createWebHistory } from 'vue-router';
import { getJson } from '../data.js';

const List = {
  data: () => ({ trails: [] }),
  async mounted() {
    this.trails = await getJson('/data/trails.json');
  },
  template: `<main><Transition name="fade" mode="out-in">
    <p v-if="!trails.length">Fetching trails</p>
    <TransitionGroup v-else name="fade" tag="ul" appear>
      <li v-for="trail in trails" :key="trail.id">
        <RouterLink :to="'/trail/' + trail.id">{{ trail.name }}</RouterLink>: {{ trail.miles }} miles
      </li>
    </TransitionGroup>
  </Transition></main>`,
};

const Steps = {
  setup: () => ({ step: ref(0), steps: ['pick a trail', 'pack a bag', 'set out'] }),
  template: `<main><Transition name="fade" mode="out-in" appear @after-enter="step < 2 && step++">
    <p :key="step">Step {{ step + 1 }}: {{ steps[step] }}</p>
  </Transition></main>`,
};

const router = createRouter({
  history: createWebHistory('/vue/'),
  routes: [
    { path: '/', component: List },
    { path: '/steps', component: Steps },
    { path: '/trail/:id', component: () => import('./trail.js'), props: true },
  ],
});

createApp({
  template: `<RouterView v-slot="{ Component }">
    <Transition v-if="Component" name="fade" mode="out-in">
      <Suspense><component :is="Component" /><template #fallback><p>Fetching the page</p></template></Suspense>
    </Transition>
  </RouterView>`,
}).use(router).mount('#app');
