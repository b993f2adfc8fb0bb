import { createApp, h } from "vue";
import { createRouter, createWebHistory, RouterLink, RouterView } from "vue-router";

const router = createRouter({
  history: createWebHistory(),
  routes: [
    { path: "/", component: () => import("./home.js") },
    { path: "/birds/:name", component: () => import("./bird.js"), props: true },
  ],
});
const app = createApp(() => [
  h(
    "nav",
    h(RouterLink, { to: "/" }, () => "Field guide"),
  ),
  h(RouterView),
  h("footer", `Built as ${import.meta.env.PRERENDER_MODE}`),
]).use(router);
router.isReady().then(() => app.mount("#app"));
