import { get, post, send, session } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { button, field } from "../lib/widgets.js";

let [providers, fault] = [[], ""];

const attempt = (work) => work().catch((error) => ((fault = error.status === 401 ? "That token was not accepted." : error.message), redraw()));

// Finishes a sign-in that the identity provider has sent the browser back from.
export async function prepare() {
  const answer = Object.fromEntries(new URLSearchParams(location.search));
  const begun = JSON.parse(sessionStorage.getItem("pillion-sign-in"));
  if (answer.code || answer.error) {
    sessionStorage.removeItem("pillion-sign-in");
    history.replaceState(null, "", location.pathname + (begun?.hash ?? ""));
    await attempt(async () => {
      if (!begun || answer.state !== begun.state) throw new Error("This sign-in was not started here. Try again.");
      if (answer.error) throw new Error(`The identity provider refused: ${answer.error}.`);
      session.set(await post("session/finish", { provider: begun.provider, code: answer.code, verifier: begun.verifier, nonce: begun.nonce }));
    });
  }
  get("session/providers").then((found) => ((providers = found.providers), redraw()), () => {});
}

async function through(provider) {
  const begun = await post("session/start", { provider });
  sessionStorage.setItem("pillion-sign-in", JSON.stringify({ ...begun, provider, hash: location.hash }));
  location.assign(begun.url);
}

export function signIn(done) {
  async function withToken(token) {
    if (!/^[ -~]+$/.test(token)) throw new Error("That token was not accepted.");
    session.set({ token, ...(await (await send("session", { body: {}, token, within: 6 })).json()) });
    fault = "";
    done();
  }

  const onsubmit = (event) => (event.preventDefault(), attempt(() => withToken(event.target.token.value.trim())));
  const input = h("input", { name: "token", type: "password", autocomplete: "current-password", required: true });
  return h(
    "main",
    { class: "sign-in card", key: "sign-in" },
    h("h1", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "Pillion"),
    h("p", { class: "dim" }, session.get()?.expired ? "Your session has ended. Sign in again to go on where you were." : "Sign in to review your agents' calls."),
    providers.map((name) => button(`Continue with ${name}`, () => attempt(() => through(name)), { class: "primary" })),
    h("form", { onsubmit }, field("Operator's token", input), h("button", { class: !providers.length && "primary" }, "Sign in")),
    fault && h("div", { class: "notice bad", role: "alert" }, fault),
  );
}
