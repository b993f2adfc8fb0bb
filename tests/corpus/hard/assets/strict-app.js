const sheet = new CSSStyleSheet();
sheet.replaceSync(`main { order: ${5000 + 201}; }`);
document.adoptedStyleSheets = [sheet];
document.addEventListener('securitypolicyviolation', ({violatedDirective}) => show(`Violated ${violatedDirective}`));

const image = element('img', {src: '/assets/wide.png'});
image.onload = async () => {
  await sleep(900);
  const worker = new Worker(window.policy?.createScriptURL('/assets/search-worker.js') ?? '/assets/search-worker.js');
  worker.postMessage('shears');
  worker.onmessage = ({data}) => {
    if (data.type === 'result') show(`${data.hits} matches for ${data.term}`, $('#results').attachShadow({mode: 'open'}));
  };
};
