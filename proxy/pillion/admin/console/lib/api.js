// The token stays in this tab's session storage, and is sent as a header: no cookie exists for another site to use.

import { redraw } from "./dom.js";

export const session = {
  get: () => JSON.parse(sessionStorage.getItem("pillion")),
  set: (value) => sessionStorage.setItem("pillion", JSON.stringify(value)),
  expire: () => session.set({ ...session.get(), expired: true }),
  end() {
    sessionStorage.clear();
    location.reload();
  },
};

export const hasRole = (...roles) => roles.some((role) => session.get().roles.includes(role));

// The sidecar did not answer at all, which says nothing of the request or the token.
export class Unreachable extends Error {}

export async function send(route, { body, token = session.get()?.token, within = 30 } = {}) {
  const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
  const signal = within ? AbortSignal.timeout(within * 1000) : null;
  const request = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), signal };
  const answer = await fetch(route, request).catch(() => null);
  const problem = answer?.ok === false && (await answer.json().catch(() => null));
  if (!answer || (answer.status >= 500 && !problem?.code)) {
    throw new Unreachable(`The sidecar did not answer.${body && session.get() ? " What you asked for may or may not have happened." : ""}`);
  }
  if (answer.status === 401 && token && token === session.get()?.token) (session.expire(), redraw());
  if (!answer.ok) throw Object.assign(new Error(problem?.detail ?? answer.statusText), { status: answer.status, problem });
  return answer;
}

export const queryString = (query) => String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
export const get = async (route, query = {}, options) => (await send(`${route}?${queryString(query)}`, options)).json();
export const post = async (route, body) => (await send(route, { body })).json();

// What one request last gave. A late answer to an earlier question is dropped.
export function resource(fetcher) {
  let [asked, newest, answered] = [null, 0, 0];
  const self = {
    async load(...question) {
      const turn = ++newest;
      if (asked !== (asked = JSON.stringify(question))) (answered = turn - 1), Object.assign(self, { data: null, error: null }), redraw();
      const outcome = await fetcher(...question).then((data) => ({ data, error: null }), (error) => ({ error }));
      if (turn > answered) (answered = turn), Object.assign(self, outcome), redraw();
    },
  };
  return self;
}

export function download(blob, name) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}
