import Alpine from 'alpinejs';
import { getJson } from '../data.js';

Alpine.data('trails', () => ({
  trails: [],
  region: '',
  async init() {
    this.trails = await getJson('/data/trails.json');
    setTimeout(() => { this.region = 'Coast'; }, 700);
  },
  get shown() {
    return this.trails.filter(({ region }) => region.includes(this.region));
  },
}));
Alpine.start();
