// The admin API. The browser adds the login that it was given for this page.

const PATIENCE_MS = 20_000;

/** The other router that the console is switched to, if any. */
export const target = new URLSearchParams(location.search).get("router");
export const BASE = `${location.origin}${target ? `/routers/${encodeURIComponent(target)}` : ""}/api/v1`;

/** @param {Record<string, any>} terms @returns {string} those that have a value */
export const query = (terms) =>
  String(new URLSearchParams(Object.entries(terms).filter(([, value]) => value != null && value !== "")));

/**
 * Fails with the router's own words.
 * @param {string} method @param {string} route @param {object} [body] @param {AbortSignal} [signal]
 * @returns {Promise<Response>}
 */
export async function call(method, route, body, signal = AbortSignal.timeout(target ? 3 * PATIENCE_MS : PATIENCE_MS)) {
  const request = { method, signal, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`${BASE}/${route}`, request).catch(() => {
    throw new Error("the router does not answer");
  });
  if (response.ok) return response;
  const failure = await response.json().catch(() => ({}));
  throw new Error(failure.error ?? `the router answered ${response.status}`);
}

/** @param {string} route @param {Record<string, any>} [terms] @returns {Promise<any>} */
export const get = async (route, terms = {}) => (await call("GET", `${route}?${query(terms)}`)).json();

/** @param {string} route @param {object} body @returns {Promise<any>} */
export const post = async (route, body) => (await call("POST", route, body)).json();

/** @param {string} route @param {Record<string, any>} terms @returns {Promise<{items: any[], total: number}>} */
export async function part(route, terms) {
  const response = await call("GET", `${route}?${query(terms)}`);
  return { items: await response.json(), total: Number(response.headers.get("X-Total-Count")) };
}

/** @param {string} collection @param {string} name @returns {string} */
export function member(collection, name) {
  // A browser would resolve these against the path, and so reach another route.
  if (/^\.\.?$/.test(name)) throw new Error("a browser cannot address this name; use the command line");
  return `${collection}/${encodeURIComponent(name)}`;
}
