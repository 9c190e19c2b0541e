// The token stays in this tab's session storage, and is sent as a header: no cookie exists for another site to use.

export const session = {
  get: () => JSON.parse(sessionStorage.getItem("pillion")),
  set: (value) => sessionStorage.setItem("pillion", JSON.stringify(value)),
  end() {
    sessionStorage.clear();
    location.reload();
  },
};

export const hasRole = (...roles) => roles.some((role) => session.get().roles.includes(role));

export async function send(route, { body, token = session.get().token } = {}) {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const answer = await fetch(route, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) });
  if (answer.status === 401 && session.get()) session.end();
  if (!answer.ok) throw new Error((await answer.json().catch(() => ({}))).detail ?? answer.statusText);
  return answer;
}

export const get = async (route, query = {}) => (await send(`${route}?${new URLSearchParams(query)}`)).json();
export const post = async (route, body) => (await send(route, { body })).json();
