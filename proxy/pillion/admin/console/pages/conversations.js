import { get, hasRole, post, resource } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { pagedList } from "../lib/list.js";
import { confirmed } from "../lib/overlays.js";
import { link, opening, route } from "../lib/route.js";
import { when } from "../lib/time.js";
import { target, verdict } from "../lib/verdicts.js";
import { a, button, count, dim, facts, filters, loaded, panel, part, split, tag } from "../lib/widgets.js";

const labelTags = (labels) => labels.map((label) => [tag(label, label === "untrusted" ? "bad" : "warn"), " "]);
const nameOf = (each) => each.conversation ?? (each.user ? `All calls for ${each.user}` : "All calls without an id");
const COLUMNS = [
  ["Last active", (each) => when(each.active), "time"],
  ["Conversation", (each) => [h("div", {}, nameOf(each)), h("small", {}, each.agent, each.user && ` for ${each.user}`)], "main"],
  ["Labels", (each) => labelTags(each.labels), "verdict"],
];

export function timeline(calls) {
  function entry(call) {
    const name = call.capability ?? "no capability";
    const gained = call.notes.gained && h("div", {}, "The conversation gained ", labelTags(call.notes.gained));
    const title = hasRole("auditor") ? a(link("calls", call.call_id), name) : h("strong", {}, name);
    return h("li", { class: gained && "marked", key: call.call_id }, title, " ", verdict(call), h("small", {}, when(call.time), " · ", target(call)), gained);
  }
  return h("ol", { class: "timeline" }, calls.map(entry));
}

export function conversations(status) {
  const empty = "None fits. A conversation is listed once a rule has kept something of it, such as a label.";
  const list = pagedList({ path: "conversations", name: "conversations", noun: "conversation", key: (each) => each.id, order: (each) => each.active, live: true, empty });
  const open = resource((id, after) => get("timeline", { id, after, limit: 200 }));

  async function end(each) {
    const effect = () => h("p", {}, "Its labels and what it trusts are forgotten, so the agent's next call under this id starts clean.");
    if (!(await confirmed(`End ${nameOf(each)}?`, effect, "End it", "danger"))) return;
    await post(`conversations/${encodeURIComponent(each.id)}/end`, {});
    location.hash = opening("");
  }

  function details(each) {
    const paged = (before, text) => h("p", {}, a(link("conversations", each.id, { ...route().query, before }), text));
    return [
      facts([["Agent", each.agent], ["End user", each.user], ["Started", when(each.started)], ["Labels", each.labels.length ? labelTags(each.labels) : "none"]]),
      part("Timeline", dim(`Showing ${each.calls.length} of ${count(each.total, "call")}.`), each.next && paged(each.next, "Earlier calls"), timeline(each.calls), route().query.before && paged("", "Latest calls")),
      hasRole("approver", "responder") && button("End this conversation…", () => end(each), { class: "danger", disabled: status.isDown }),
    ];
  }

  return {
    load: ({ id, query: { before, ...query } } = route()) => Promise.all([list.load(query), id && open.load(id, before)]),
    view() {
      const search = filters({ q: "An id, a user or a label", agent: "Agent", user: "End user" });
      const href = (each) => link("conversations", each.id, { ...route().query, before: "" });
      return split([search, list.view(COLUMNS, href)], route().id && panel(open.data ? nameOf(open.data) : "Conversation", loaded(open, details)));
    },
  };
}
