import Swiper from 'swiper';
import 'swiper/css';
import { A11y, Autoplay, Pagination } from 'swiper/modules';
import { getJson } from '../data.js';

const trails = await getJson('/data/trails.json');
document.querySelector('.swiper-wrapper').innerHTML = trails.map(({ name }) => `<div class="swiper-slide">Walk the ${name}</div>`).join('');
new Swiper('.swiper', {
  modules: [A11y, Autoplay, Pagination], loop: true, autoplay: { delay: 800 }, pagination: { el: '.swiper-pagination' },
});
