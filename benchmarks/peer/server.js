// npm's prerender with its default waits. Usage: node server.js PORT DEBUGGING_PORT BROWSER [cached]
const [port, browserDebuggingPort, chromeLocation, cached] = process.argv.slice(2);
const chromeFlags = ['--headless', `--remote-debugging-port=${browserDebuggingPort}`, '--disable-gpu'];
if (process.getuid() === 0) chromeFlags.push('--no-sandbox');

const server = require('prerender')({ host: '127.0.0.1', port, browserDebuggingPort, chromeLocation, chromeFlags });
if (cached) server.use(require('prerender-memory-cache'));
server.start();
