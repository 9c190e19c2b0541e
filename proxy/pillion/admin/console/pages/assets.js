// Everything that can be mounted for an agent.
import { get, hasRole, resource } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { draft, freshName } from "../lib/draft.js";
import { listOf } from "../lib/forms.js";
import { inMemory, pagedList } from "../lib/list.js";
import { opening, route } from "../lib/route.js";
import { button, code, dim, facts, filters, loaded, notice, panel, part, split } from "../lib/widgets.js";
import { health, trouble } from "./connectors.js";
import { agentTicks, callable, draftBar, granting, revoked } from "./drafting.js";
import { capabilityForm } from "./guards.js";

const agentsOf = (asset) => [...new Set(asset.used_by.flatMap((each) => each.agents))];
const COLUMNS = [
  ["Asset", (asset) => [h("div", {}, h("strong", {}, asset.name), " ", dim(asset.kind, asset.id !== asset.name && ` of ${asset.connector}`)), h("small", {}, trouble(asset) || asset.description)], "main"],
  ["Used by", (asset) => agentsOf(asset).join(", ") || dim("no agent"), "name extra"],
  ["Health", health, "short"],
];

export const allAssets = () => get("authoring/assets", { team: draft.team() });

export function isOn(asset, name, rule) {
  const connectors = rule.connector?.constructor === Object ? Object.keys(rule.connector) : listOf(rule.connector);
  return connectors.includes(asset.connector) && (!asset.mount?.tool || (rule.tool ?? name) === asset.mount.tool);
}

function mounting(asset, tables) {
  const rules = Object.entries(draft.all("capabilities")).filter(([name, rule]) => isOn(asset, name, rule));
  function toggle(agent, isMounted) {
    if (isMounted) return draft.change(granting(agent, "capabilities", freshName(asset.name, callable()), asset.mount));
    const changed = rules.filter(([, rule]) => revoked(agent, rule).roles.length < listOf(rule.roles).length);
    draft.change(changed.map(([name, rule]) => ["capabilities", name, revoked(agent, rule).roles.length ? revoked(agent, rule) : null]));
  }
  const another = () => draft.change([["capabilities", freshName(asset.name, callable()), { ...asset.mount, roles: listOf(rules.at(-1)[1].roles) }]]);
  return [
    agentTicks("Mount for", rules.map(([, rule]) => rule), toggle),
    tables.error && asset.kind === "database" && notice("bad", tables.error.message),
    rules.map(([name], index) => capabilityForm(asset, name, tables.data?.tables, index)),
    rules.length > 0 && h("div", { key: "another" }, button("Add another capability", another)),
  ];
}

function details(asset, tables) {
  const { properties = {}, required = [] } = asset.parameters;
  const parameters = Object.entries(properties).map(([name, each]) => [code(name), [each.description, " ", dim([each.type, !required.includes(name) && "optional"].filter(Boolean).join(", "))]]);
  const users = asset.used_by.map((each) => [each.capability, [each.agents.join(", ") || "no agent", each.flows.length > 0 && dim(` · in ${each.flows.join(", ")}`)]]);
  return [
    asset.problem && notice("bad", trouble(asset)),
    h("p", {}, asset.description || dim(`A ${asset.kind}, of the type ${asset.type}.`)),
    parameters.length > 0 && part("Parameters", facts(parameters)),
    tables.data?.tables && part("Tables", facts(Object.entries(tables.data.tables).slice(0, 200).map(([name, columns]) => [code(name), columns.join(", ")]))),
    users.length > 0 && part("Used by", facts(users)),
    hasRole("editor") && draft.isLoaded() && asset.mount && mounting(asset, tables),
  ];
}

export function assets(status) {
  let known = [];
  const remembered = async () => ({ assets: (known = (await allAssets()).assets) });
  const list = pagedList({ fetch: inMemory("assets", remembered), name: "assets", noun: "asset", key: (each) => each.id, order: () => "", live: true, empty: "No asset fits. Connectors are registered in sidecar.yaml." });
  const open = () => known.find((each) => each.id === route().id);
  const tables = resource(async (connector) => (connector ? get("authoring/tables", { connector, team: draft.team() }) : {}));
  let tablesOf = null;
  return {
    async load() {
      await Promise.all([list.load(route().query), hasRole("editor") && draft.load()]);
      const wanted = hasRole("editor") && open()?.kind === "database" && open().connector;
      if (wanted !== tablesOf || tables.error) await tables.load((tablesOf = wanted));
    },
    view() {
      const found = { data: open(), error: list.data && !open() && new Error("There is no such asset.") };
      const shown = open()?.connector === tablesOf ? tables : {};
      const detail = route().id && panel([open()?.name ?? route().id, " ", open() && health(open())], loaded(found, (asset) => details(asset, shown)));
      return [hasRole("editor") && draftBar(status), split([filters({ q: "A name, a kind or an agent" }), list.view(COLUMNS, (each) => opening(each.id))], detail)];
    },
  };
}
