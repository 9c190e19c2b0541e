import { get, resource } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { inMemory, pagedList, table } from "../lib/list.js";
import { opening, route } from "../lib/route.js";
import { when } from "../lib/time.js";
import { block, card, code, facts, filters, loaded, notice, panel, part, split, tag } from "../lib/widgets.js";
import { grant } from "./agents.js";

const COLUMNS = [
  ["Capability", (rule) => h("strong", {}, rule.name), "name"],
  ["Allows", (rule) => [h("div", {}, rule.calls), h("small", {}, `Roles: ${rule.roles.join(", ") || "none"} · ${rule.rule}`)], "main"],
  ["Effect", grant, "short"],
];

async function inForce() {
  const rules = await get("rules");
  return { ...rules, capabilities: Object.entries(rules.capabilities).map(([name, rule]) => ({ name, ...rule })) };
}

async function ruleNamed(name) {
  const rule = (await get("rules")).capabilities[name];
  if (!rule) throw Object.assign(new Error("There is no such capability."), { status: 404 });
  return { ...rule, ...(await get("rules/source", { at: rule.rule })) };
}

function summary(rules) {
  return card(
    "In force",
    rules.error && notice("bad", "The last edit was refused, and the rules before it are in force.", block(rules.error)),
    rules.monitored.length > 0 && notice("warn", `Monitor mode is on for ${rules.monitored.join(", ")}: what the rules would refuse is let through.`),
    facts([["Version", code(rules.version)], ["Loaded", `${when(rules.loaded_at)}, on ${rules.instance}`], ["Needs a restart", rules.restart_needed.join(", ") || null], ["Files", rules.files.join(", ")]]),
  );
}

function fleet({ versions, sidecars }) {
  const [newest] = versions;
  const standing = (each) => (each.error ? tag("edit refused", "bad") : each.number === (newest?.number ?? 0) ? tag("current", "good") : tag("behind", "warn"));
  const runs = (each) => [h("div", {}, each.number ? `Version ${each.number} ` : "Its last good rules ", code(each.version)), h("small", {}, each.error ?? `Last heard ${when(each.seen)}`)];
  const history = versions.map((each) => [`Version ${each.number}`, [code(each.version), ` ${when(each.time)} `, each.author, each.note && `: ${each.note}`]]);
  const columns = [["Sidecar", (each) => h("strong", {}, each.instance), "name"], ["Runs", runs, "main"], ["Standing", standing, "short"]];
  return card("The fleet", table(columns, sidecars), newest ? h("details", {}, h("summary", {}, `The newest version is ${newest.number}`), facts(history)) : notice("warn", "No rules have been pushed yet."));
}

export function rules() {
  const list = pagedList({ fetch: inMemory("capabilities", inForce), name: "capabilities", noun: "rule", key: (rule) => rule.name, order: () => "", live: true, empty: "No capability fits." });
  const [open, store] = [resource(ruleNamed), resource(() => get("authoring/store"))];
  return {
    load: () => Promise.all([list.load(route().query).then(() => list.data?.rule_store === "postgres" && store.load()), route().id && open.load(route().id)]),
    view() {
      const detail = route().id && panel(route().id, loaded(open, (rule) => [h("p", {}, rule.description), part(rule.rule, block(rule.text))]));
      return split([list.data && summary(list.data), list.data?.rule_store === "postgres" && loaded(store, fleet), filters({ q: "A name, a URL or a role" }), list.view(COLUMNS, (rule) => opening(rule.name))], detail);
    },
  };
}
