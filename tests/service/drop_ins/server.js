// An Express site behind another tool's middleware: node server.js MIDDLEWARE PORT FOLDER SERVICE [TOKEN]
const express = require("express");

const [middleware, port, folder, service, token] = process.argv.slice(2);
const app = express();

if (middleware === "prerender-node") {
  app.use(require("prerender-node").set("prerenderServiceUrl", service).set("prerenderToken", token));
} else {
  app.use(require("rendertron-middleware").makeMiddleware({ proxyUrl: `${service}/render`, timeout: 60_000 }));
}
app.get("/moved", (request, response) => response.redirect(301, "/kettles"));
app.use(express.static(folder));
app.use((request, response) => response.sendFile("index.html", { root: folder }));
app.listen(Number(port), "127.0.0.1");
