import 'lazysizes';

document.addEventListener('lazyloaded', ({ target }) => {
  target.nextElementSibling.textContent = `View from ${target.alt}`;
});
