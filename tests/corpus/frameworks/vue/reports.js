import { ref } from 'vue';
import { getJson } from '../data.js';

export default {
  props: ['id'],
  setup({ id }) {
    const reports = ref([]);
    getJson(`/data/reports/${id}.json`).then((found) => { reports.value = found; });
    return { reports };
  },
  template: '<TransitionGroup name="fade" tag="ul"><li v-for="report in reports" :key="report">{{ report }}</li></TransitionGroup>',
};
