import AOS from 'aos';
import 'aos/dist/aos.css';

AOS.init({ duration: 600, once: 'once' in document.querySelector('main').dataset });
