import { h, ref } from "vue";
import { RouterLink } from "vue-router";

export default {
  setup() {
    const birds = ref();
    document.title = "Field guide";
    fetch("/data/birds.json").then(async (reply) => (birds.value = await reply.json()));
    const item = (name) =>
      h(
        "li",
        h(RouterLink, { to: `/birds/${name}` }, () => name),
      );
    return () =>
      birds.value ? [h("h1", "All birds"), h("ul", Object.keys(birds.value).map(item))] : h("p", "Loading");
  },
};
