// npm's prerender with its default waits. Usage: node server.js PORT DEBUGGING_PORT BROWSER
const [port, browserDebuggingPort, chromeLocation] = process.argv.slice(2);
const chromeFlags = ['--headless', `--remote-debugging-port=${browserDebuggingPort}`, '--disable-gpu'];
if (process.getuid() === 0) chromeFlags.push('--no-sandbox');

require('prerender')({ host: '127.0.0.1', port, browserDebuggingPort, chromeLocation, chromeFlags }).start();
