// The engine's pages as JavaScript sees them. A body is read from disk each time that it is asked for.

import { closeSync, existsSync, mkdtempSync, openSync, readFileSync, readSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const BODILESS = [204, 205, 304];
const spools = new FinalizationRegistry(closeSync);

export class Pages {
  list = [];
  #byPath = new Map();
  #changes = new Map();

  constructor() {
    const folder = mkdtempSync(join(tmpdir(), "stillframe-"));
    /** A nameless file, in which the engine keeps the bodies that are not written. */
    this.spool = openSync(join(folder, "spool"), "w+");
    rmSync(folder, { recursive: true });
    spools.register(this, this.spool);
  }

  /** The one object for that page, brought up to date. */
  from(facts) {
    if (!this.#byPath.has(facts.path)) {
      const known = { facts };
      this.#byPath.set(facts.path, Object.assign(known, { page: this.#page(known) }));
      this.list.push(known.page);
    }
    const known = this.#byPath.get(facts.path);
    const { path, referrers, duration, redirect } = (known.facts = facts);
    return Object.assign(known.page, { path, referrers, duration }, redirect && { redirect });
  }

  /** Part of the complete list, in the engine's order. */
  replace(start, listed) {
    const pages = listed.map((facts) => this.from(facts));
    this.list.length = start;
    this.list.push(...pages);
  }

  /** What callbacks have assigned since the last time. */
  takeChanges() {
    const changes = [...this.#changes].map(([path, change]) => ({ path, ...change }));
    this.#changes.clear();
    return changes;
  }

  #page(known) {
    const body = () => known.facts.html ?? this.#read(known.facts.place);
    const assignable = (name, get = () => known.facts[name]) => ({
      enumerable: true,
      get,
      set: (value) => {
        known.facts[name] = value;
        this.#changes.set(known.facts.path, { ...this.#changes.get(known.facts.path), [name]: value });
      },
    });
    const response = () => {
      const { status, headers } = known.facts;
      const latin1 = Object.entries(headers).map(([name, value]) => [name, Buffer.from(value).toString("latin1")]);
      return new Response(BODILESS.includes(status) ? null : body(), { status, headers: latin1 });
    };
    return Object.defineProperties(
      {},
      {
        filename: assignable("filename"),
        emitted: assignable("emitted"),
        html: assignable("html", () => body().toString()),
        response: { enumerable: true, get: response },
      },
    );
  }

  /** A place is an offset and a length in the spool, or a file's path before and after the run's end. */
  #read([first, second]) {
    if (typeof first === "string") return readFileSync(existsSync(first) ? first : second);
    const body = Buffer.alloc(second);
    readSync(this.spool, body, 0, second, first);
    return body;
  }
}
