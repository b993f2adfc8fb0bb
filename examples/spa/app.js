// Everything on this site is made in the browser: without JavaScript it says "Loading".
const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};

const teas = await (await fetch('/teas.json')).json();
const main = document.querySelector('main');
const tea = teas.find(({ slug }) => location.pathname === `/tea/${slug}`);

if (tea) {
  document.title = `${tea.name} | The tea shelf`;
  main.replaceChildren(element('h1', {}, tea.name), element('p', {}, tea.notes), element('a', { href: '/' }, 'All teas'));
} else if (['/', '/index.html'].includes(location.pathname)) {
  document.title = 'The tea shelf';
  const items = teas.map(({ slug, name, notes }) => element('li', {}, element('a', { href: `/tea/${slug}` }, name), `: ${notes}`));
  main.replaceChildren(element('h1', {}, 'The tea shelf'), element('ul', {}, ...items));
  setTimeout(() => main.append(element('p', {}, 'This line comes two seconds after the list.')), 2000);
} else {
  document.title = 'Not found';
  document.head.append(element('meta', { name: 'prerender-status-code', content: '404' }));
  main.replaceChildren(element('h1', {}, 'There is no such tea'));
}
