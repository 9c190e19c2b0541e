// The frame, and the loop that keeps the open page current. A page has a `load` and a `view`.

import { get, hasRole, session, Unreachable } from "./lib/api.js";
import { h, mount, redraw } from "./lib/dom.js";
import { draft } from "./lib/draft.js";
import { overlays, report } from "./lib/overlays.js";
import { link, opening, route } from "./lib/route.js";
import { when, zone } from "./lib/time.js";
import { button, choice } from "./lib/widgets.js";
import { agents } from "./pages/agents.js";
import { alerts } from "./pages/alerts.js";
import { assets } from "./pages/assets.js";
import { calls } from "./pages/calls.js";
import { changes } from "./pages/changes.js";
import { connectors } from "./pages/connectors.js";
import { conversations } from "./pages/conversations.js";
import { editor } from "./pages/editor.js";
import { flows } from "./pages/flows.js";
import { inbox } from "./pages/inbox.js";
import { rules } from "./pages/rules.js";
import { prepare, signIn } from "./pages/sign-in.js";

const EVERY_MS = 2000;
const PAGES = {
  inbox: { open: inbox },
  calls: { open: calls, roles: ["auditor"] },
  conversations: { open: conversations, roles: ["auditor", "approver", "responder"] },
  flows: { open: flows },
  agents: { open: agents },
  alerts: { open: alerts },
  connectors: { open: connectors },
  assets: { open: assets },
  editor: { open: editor, roles: ["editor"] },
  changes: { open: changes, roles: ["editor", "publisher", "auditor"] },
  rules: { open: rules },
};

const status = { overview: {}, heardAt: null, isDown: false, isOfATeam: () => Boolean(session.get().team), refresh: () => Promise.all([check(), current.page.load()]) };
let current = {};

const isSignedIn = () => session.get() && !session.get().expired;
const offered = () => Object.keys(PAGES).filter((name) => !PAGES[name].roles || hasRole(...PAGES[name].roles));
const titleOf = (name) => name[0].toUpperCase() + name.slice(1);

async function check() {
  try {
    Object.assign(status, { overview: await get("overview", {}, { within: 4 }), heardAt: new Date(), isDown: false });
  } catch (error) {
    status.isDown = error instanceof Unreachable;
  }
  redraw();
}

function navigate() {
  if (!isSignedIn()) return redraw();
  if (!offered().includes(route().page)) history.replaceState(null, "", link(offered()[0]));
  const [{ page: name, id }, before] = [route(), current];
  current = { name, id, page: name === before.name ? before.page : PAGES[name].open(status) };
  current.page.load();
  redraw();
  document.title = `${titleOf(name)} · Pillion`;
  if (name !== before.name) scrollTo(0, 0);
  const moved = id && id !== before.id ? ".panel h2" : name !== before.name ? before.name && "h1" : before.id && !id && `a[href="${CSS.escape(opening(before.id))}"]`;
  if (moved) document.querySelector(moved)?.focus({ preventScroll: true });
}

function sidebar() {
  const waiting = (status.overview.held ?? 0) + (status.overview.unknown ?? 0);
  const badge = (name) => name === "inbox" && waiting > 0 && [" ", h("span", { class: "badge" }, waiting.toLocaleString("en"))];
  const item = (name) => h("a", { href: link(name), "aria-current": name === current.name && "page" }, titleOf(name), badge(name));
  const zones = { own: `${zone.ownName()} time`, utc: "UTC" };
  const onchange = (event) => (zone.choose(event.target.value), redraw());
  const who = [session.get().name, session.get().team && ` (${session.get().team})`];
  return h(
    "header",
    { class: "sidebar" },
    h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), h("span", {}, "Pillion")),
    h("nav", { "aria-label": "Pages" }, offered().map(item)),
    h("details", { class: "account" }, h("summary", {}, who), h("div", {}, choice(zones, { "aria-label": "Time zone", value: zone.isUtc() ? "utc" : "own", onchange }), button("Sign out", session.end))),
  );
}

function signals() {
  const { error, monitored = [], instance } = status.overview;
  const down = `Not responding${status.heardAt ? `. Shown as of ${when(status.heardAt).slice(11)}` : ""}`;
  return h(
    "div",
    { class: "signals" },
    h("span", { role: "status", class: `tag ${status.isDown ? "bad" : "good"}`, title: instance }, status.isDown ? down : status.heardAt ? "Live" : "Connecting"),
    error && h("a", { class: "tag bad", href: link("rules") }, "Last edit refused"),
    monitored.length > 0 && h("a", { class: "tag warn", href: link("rules") }, "Monitor mode"),
    h("span", { class: "dim" }, `Times in ${zone.label()}`),
  );
}

function view() {
  if (!isSignedIn() || !current.page) return signIn(() => ((current = {}), navigate(), check()));
  const top = h("div", { class: "top" }, h("h1", { tabindex: -1 }, titleOf(current.name)), signals());
  const page = h("div", { class: status.isDown ? "stack stale" : "stack", key: current.name }, current.page.view());
  return [sidebar(), h("main", { key: "desk" }, top, page), overlays()];
}

// A slow search is repeated less often, so that an open console does not load the sidecar.
async function repeat(work) {
  const started = performance.now();
  if (isSignedIn() && !document.hidden) await work().catch(report);
  setTimeout(() => repeat(work), Math.min(10000, Math.max(EVERY_MS, 5 * (performance.now() - started))));
}

function undoKeys(event) {
  const isOurs = (event.ctrlKey || event.metaKey) && event.key.toLowerCase() === "z" && document.querySelector(".draft");
  if (isOurs && !event.target.matches("textarea, input:not([type=checkbox])")) event.preventDefault(), event.shiftKey ? draft.redo() : draft.undo();
}

await prepare();
addEventListener("keydown", undoKeys);
addEventListener("hashchange", navigate);
addEventListener("unhandledrejection", (event) => report(event.reason));
addEventListener("keydown", (event) => event.key === "Escape" && document.querySelector(".panel") && !document.querySelector("dialog") && (location.hash = opening("")));
navigate();
mount(document.querySelector("#app"), view);
repeat(check);
setTimeout(() => repeat(async () => current.page.load()), EVERY_MS);
