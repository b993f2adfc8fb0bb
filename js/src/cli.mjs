#!/usr/bin/env node
// The command for npx: its arguments are those of `stillframe crawl`.

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { engineCommand } from "./engine.mjs";

const given = process.argv.slice(2);
const fail = (error) => {
  console.error(error.message);
  process.exit(1);
};

try {
  const child = spawn(...engineCommand("crawl", ...given.slice(given[0] === "crawl" ? 1 : 0)), { stdio: "inherit" });
  // The terminal sends Ctrl-C to both processes.
  process.on("SIGINT", () => {}).on("SIGTERM", () => child.kill());
  child.on("error", fail).on("exit", (code, signal) => process.exit(code ?? 128 + constants.signals[signal]));
} catch (error) {
  fail(error);
}
