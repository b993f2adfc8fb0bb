import { h, ref } from "vue";
import "./bird.css";

export default {
  props: ["name"],
  setup({ name }) {
    const birds = ref();
    document.title = name;
    fetch("/data/birds.json").then(async (reply) => (birds.value = await reply.json()));
    return () =>
      birds.value ? h("article", [h("h1", name), h("p", birds.value[name] ?? "Unknown bird")]) : h("p", "Loading");
  },
};
