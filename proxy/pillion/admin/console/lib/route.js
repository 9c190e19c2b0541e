// The address holds the page, the open item and the filters, as in #inbox/ID?q=refund.

import { queryString } from "./api.js";

export function route() {
  const [, page, id, query] = location.hash.match(/^#?([^/?]*)\/?([^?]*)\??(.*)$/);
  return { page, id: new URLSearchParams(`id=${id}`).get("id"), query: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(page, id = "", query = {}) {
  return `#${page}${id && `/${encodeURIComponent(id)}`}${queryString(query) && `?${queryString(query)}`}`;
}

export const opening = (id) => link(route().page, id, route().query);
export const changing = (changes) => link(route().page, route().id, { ...route().query, after: "", ...changes });
