import { hasRole } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { pagedList, table } from "../lib/list.js";
import { link, route } from "../lib/route.js";
import { when } from "../lib/time.js";
import { a, card, filters, tag } from "../lib/widgets.js";

const itsCalls = ({ agent, since, time }) => hasRole("auditor") && a(link("calls", "", { agent, since, until: time }), "Its calls");
const FIRED = [
  ["Time", (each) => when(each.time), "time"],
  ["What happened", (each) => [h("div", {}, tag(each.alert, "bad"), " ", each.description), h("small", {}, each.detail)], "main wraps"],
  ["Audit", itsCalls, "short"],
];
const WATCHING = [
  ["Alert", (each) => h("strong", {}, each.name), "name"],
  ["When", (each) => [h("div", {}, each.when), h("small", {}, each.description)], "main wraps"],
  ["Then", (each) => [each.degrade, each.notify.length > 0 && `notify ${each.notify.join(", ")}`].filter(Boolean).join("; "), "verdict wraps"],
];

export function alerts() {
  const list = pagedList({ path: "alerts", name: "alerts", noun: "alert", key: (each) => each.id, order: (each) => each.time, live: true, oldestFirst: true, empty: "No alert has fired." });
  return {
    load: () => list.load(route().query),
    view: () => [filters({ q: "An alert or an agent" }), list.view(FIRED), list.data?.rules.length > 0 && card("Watching for", table(WATCHING, list.data.rules))],
  };
}
