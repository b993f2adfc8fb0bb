import { gsap } from 'gsap';
import { ScrollTrigger } from 'gsap/ScrollTrigger';
import { TextPlugin } from 'gsap/TextPlugin';

gsap.registerPlugin(ScrollTrigger, TextPlugin);
gsap.timeline()
  .to('#curtain', { opacity: 0, duration: 0.8, onComplete: () => document.querySelector('#curtain').remove() })
  .to('h1', { text: ['Six', 'trails', 'to', 'walk'].join(' '), duration: 1 });
gsap.to('#compass', { rotation: 360, duration: 2, repeat: -1, ease: 'none' });
for (const figure of document.querySelectorAll('b')) {
  gsap.to(figure, { textContent: Number(figure.dataset.to), snap: { textContent: 1 }, duration: 1.2, scrollTrigger: figure });
}
