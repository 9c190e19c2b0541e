// Signs in, and keeps the page that the address names up to date. A page draws itself, and returns its refresh.

import { agents } from "./agents.js";
import { get, hasRole, send, session } from "./api.js";
import { calls } from "./calls.js";
import { button, field, h, onChange, show } from "./dom.js";
import { flows } from "./flows.js";
import { inbox } from "./inbox.js";
import { alerts, connectors, rules } from "./status.js";

const EVERY_MS = 2000;
const PAGES = { calls, inbox, agents, connectors, flows, alerts, rules };
const [main, nav, banners, who] = ["main", "nav", "#banners", "#who"].map((query) => document.querySelector(query));
const trouble = h("div");

function signIn() {
  const input = h("input", { type: "password", autocomplete: "current-password", required: true });
  const said = h("p", { class: "bad", role: "alert" });
  async function submit(event) {
    event.preventDefault();
    try {
      const token = input.value.trim();
      session.set({ token, ...(await (await send("session", { body: {}, token })).json()) });
      start();
    } catch {
      show(said, "That token was not accepted.");
    }
  }
  const form = h("form", { submit }, field("Operator's token", input), h("button", { class: "primary" }, "Sign in"));
  show(main, h("section", { class: "sign-in" }, h("h2", {}, "Sign in"), form, said));
  input.focus();
}

function start() {
  const names = Object.keys(PAGES).filter((name) => name !== "calls" || hasRole("auditor"));
  const banner = (tone, text) => h("div", { class: `banner ${tone}` }, text);
  let current, refresh;

  const drawFrame = onChange(({ page, waiting, error, monitored }) => {
    const title = (name) => name[0].toUpperCase() + name.slice(1) + (name === "inbox" && waiting ? ` (${waiting})` : "");
    show(nav, names.map((name) => h("a", { href: `#${name}`, "aria-current": name === page && "page" }, title(name))));
    show(
      banners,
      error && banner("bad", `The last edit was refused, and the rules before it are in force.\n${error}`),
      monitored.length > 0 && banner("warn", `Monitor mode is on for ${monitored.join(", ")}: what the rules would refuse is let through.`),
      trouble,
    );
  });

  async function update() {
    try {
      const [{ error, monitored }, { tasks }] = await Promise.all([get("rules"), get("tasks", { state: "pending" })]);
      drawFrame({ page: current, waiting: tasks.filter((task) => task.approvals_missing).length, error, monitored });
      await refresh();
      show(trouble);
    } catch (error) {
      show(trouble, banner("bad", error.message));
    }
  }

  function route() {
    const [name, id] = location.hash.slice(1).split("/");
    current = names.includes(name) ? name : names[0];
    const page = h("div", { class: "page" }); // its own, so that a late answer cannot draw over the next page
    show(main, page);
    refresh = PAGES[current](page, id);
    return update();
  }

  const keepUp = () => setTimeout(async () => (document.hidden || (await update()), keepUp()), EVERY_MS);
  addEventListener("hashchange", route);
  addEventListener("unhandledrejection", (event) => show(trouble, banner("bad", event.reason.message)));
  show(who, `${session.get().name} `, button("Sign out", session.end));
  route().then(keepUp);
}

session.get() ? start() : signIn();
