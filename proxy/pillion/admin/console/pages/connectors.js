import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { inMemory, pagedList } from "../lib/list.js";
import { route } from "../lib/route.js";
import { when } from "../lib/time.js";
import { filters, tag } from "../lib/widgets.js";

export const health = (each) => tag(each.health, { up: "good", unknown: "plain" }[each.health] ?? "bad");
export const trouble = (each) => each.problem && `Since ${when(each.since)}: ${each.problem}.`;

function about(each) {
  const labels = Object.entries(each.labels).map((pair) => pair.join("="));
  const line = [each.type, each.model, ...labels, each.capabilities.length > 0 && `used by ${each.capabilities.join(", ")}`];
  return [h("div", {}, line.filter(Boolean).join(" · ")), h("small", {}, trouble(each) || (each.offers.length > 0 && `Offers ${each.offers.join(", ")}`))];
}

const COLUMNS = [
  ["Name", (each) => h("strong", {}, each.name), "name"],
  ["Connector", about, "main wraps"],
  ["In use", ({ pool }) => `${pool.in_use} of ${pool.max_size}`, "short extra"],
  ["Health", health, "short"],
];

export function connectors() {
  const list = pagedList({ fetch: inMemory("connectors", () => get("hub/discover")), name: "connectors", noun: "connector", key: (each) => each.name, order: () => "", live: true, empty: "No connector fits." });
  return { load: () => list.load(route().query), view: () => [filters({ q: "A name, a type or a tool" }), list.view(COLUMNS)] };
}
