export const HINT_HEADER: "x-prerender";

/** Adds `paths` to the response's headers if the request is the crawl's, and says whether it did. */
export function announcePages(
  request: Request,
  headers: Headers,
  paths: Iterable<string>,
  options?: { header?: string },
): boolean;
