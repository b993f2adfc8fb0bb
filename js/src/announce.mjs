// Lets a server tell the crawl about pages that nothing links to. It imports nothing, so it runs anywhere.

export const HINT_HEADER = "x-prerender";

export function announcePages(request, headers, paths, { header = HINT_HEADER } = {}) {
  if (!request.headers.has(header)) return false;
  // A header is ASCII, and a comma separates the paths.
  const listed = [...paths].map((path) => path.replace(/[^!-+\--~]/gu, encodeURIComponent));
  if (listed.length) headers.append(header, listed.join(","));
  return listed.length > 0;
}
