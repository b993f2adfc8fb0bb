const $ = selector => document.querySelector(selector);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const show = (text, parent = $('main')) => parent.appendChild(element('p', {textContent: text}));
const sleep = ms => new Promise(done => setTimeout(done, ms));
const api = query => fetch('/_/json?' + query).then(reply => reply.json());
// The same server under another name is another site to the browser.
const secondSite = `${location.protocol}//localhost:${location.port}`;
const report = (leaked, through) => show(leaked ? `Leaked through ${through}` : `Nothing left in ${through}`);
