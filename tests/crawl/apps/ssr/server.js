import { announcePages } from "stillframe/announce";

const PAGES = {
  "/": `<a href="/about">About</a> <a href="/old">Old</a> <a href="/private">Private</a> <a href="/terms.txt">Terms</a>`,
  "/about": `Built as ${import.meta.env.PRERENDER_MODE}`,
  "/unlinked": "Announced",
};

export function handleRequest(request) {
  const { pathname } = new URL(request.url);
  if (pathname === "/old") return Response.redirect(new URL("/about", request.url), 301);
  const headers = new Headers({ "content-type": "text/html" });
  announcePages(request, headers, Object.keys(PAGES));
  return new Response(PAGES[pathname] ?? "Not found", { headers, status: pathname in PAGES ? 200 : 404 });
}
