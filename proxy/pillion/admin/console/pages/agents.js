import { get, hasRole, post, resource } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { draft } from "../lib/draft.js";
import { inMemory, pagedList } from "../lib/list.js";
import { announce } from "../lib/overlays.js";
import { link, opening, route } from "../lib/route.js";
import { when } from "../lib/time.js";
import { a, button, choice, decisive, facts, field, filters, loaded, panel, part, row, split, tag } from "../lib/widgets.js";
import { draftBar, newAgent } from "./drafting.js";
import { toolTrial } from "./trial.js";

const LEVELS = { throttle: "throttle", read_only: "read only", block: "block" };
const SPANS = { "1h": "for an hour", "15m": "for 15 minutes", "1d": "for a day", "30d": "for 30 days" };

const standing = ({ degraded, mode }) => (degraded ? tag(LEVELS[degraded.to], "bad") : mode === "monitor" ? tag("monitor", "warn") : tag("normal", "good"));
export const grant = (rule) => (rule.held ? tag("write, held", "warn") : tag(rule.effect, rule.effect === "read" ? "good" : "bad"));
const COLUMNS = [
  ["Agent", (agent) => h("strong", {}, agent.name), "name"],
  ["Capabilities", (agent) => [h("div", {}, agent.capabilities.join(", ") || "none"), h("small", {}, agent.team && `Team ${agent.team} · `, `Roles: ${agent.roles.join(", ")}`)], "main"],
  ["Standing", standing, "short"],
];

async function agentNamed(name) {
  const [{ agents }, { capabilities }] = await Promise.all([get("agents"), get("rules")]);
  const agent = agents.find((each) => each.name === name);
  if (!agent) throw Object.assign(new Error("There is no such agent."), { status: 404 });
  return { ...agent, rules: capabilities };
}

export function agents(status) {
  const list = pagedList({ fetch: inMemory("agents", () => get("agents")), name: "agents", noun: "agent", key: (agent) => agent.name, order: () => "", live: true, empty: "No agent fits." });
  const [open, trial] = [resource(agentNamed), hasRole("editor") && toolTrial()];

  function controls({ name, degraded }) {
    async function act(action, body) {
      await post(`agents/${encodeURIComponent(name)}/${action}`, body);
      announce(`${name} is ${action}d.`);
      await status.refresh();
    }
    const degrade = decisive("Degrade", name, (event) => act("degrade", Object.fromEntries(new FormData(event.target.form))), { class: "danger", disabled: status.isDown });
    const restore = degraded && decisive("Restore", name, (event) => act("restore", { note: event.target.form.note.value }), { class: "primary", disabled: status.isDown });
    const fields = [field("Degrade to", choice(LEVELS, { name: "to" })), field("How long", choice(SPANS, { name: "for" })), field("Note, for audit only", h("input", { name: "note", maxlength: 1000 }))];
    return h("form", { class: "decision", onsubmit: (event) => event.preventDefault() }, h("div", { class: "fields" }, fields), row(degrade, restore));
  }

  function details(agent) {
    const { degraded, name } = agent;
    const held = (each, rule = agent.rules[`${agent.team}::${each}`] ?? agent.rules[each]) => rule && [each, [grant(rule), " ", rule.mode === "monitor" && tag("monitor", "warn"), h("small", {}, rule.calls)]];
    return [
      facts([["Roles", agent.roles.join(", ")], ["Standing", degraded ? `${LEVELS[degraded.to]} until ${when(degraded.until)}, by ${degraded.by}` : "not degraded"], ["Audit", hasRole("auditor") && a(link("calls", "", { agent: name }), "Its calls")]]),
      hasRole("responder", "approver") && controls(agent),
      part("What it may do", facts(agent.capabilities.map((each) => held(each)).filter(Boolean))),
      trial && trial.view(),
    ];
  }

  return {
    load: ({ id, query } = route()) => Promise.all([list.load(query), id && open.load(id), trial && draft.load(), trial && id && trial.load(id)]),
    view() {
      const search = filters({ q: "An agent, a role or a capability" }, trial && button("New agent", newAgent, { disabled: !draft.isLoaded() }));
      const detail = route().id && panel([route().id, " ", open.data && standing(open.data)], loaded(open, details));
      return [trial && draftBar(status), split([search, list.view(COLUMNS, (agent) => opening(agent.name))], detail)];
    },
  };
}
