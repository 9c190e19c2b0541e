// The pages that only show.

import { get } from "./api.js";
import { card, code, facts, h, onChange, show, table, tag, when } from "./dom.js";

const page = (route, draw) => (main) => {
  const redraw = onChange((data) => show(main, draw(data)));
  return async () => redraw(await get(route));
};
const words = (list) => h("span", { class: "words" }, list.join(", "));

export const connectors = page("hub/discover", ({ connectors }) =>
  card("Connectors", table({
    Name: (each) => each.name,
    Type: (each) => [each.type, each.model && [" ", code(each.model)]],
    Asset: (each) => each.asset,
    Health: (each) => [tag(each.health, each.health === "up" ? "good" : "bad"), " ", each.circuit === "open" && tag("circuit open", "bad")],
    "In use": ({ pool }) => `${pool.in_use} of ${pool.max_size}`,
    Labels: (each) => words(Object.entries(each.labels).map((pair) => pair.join("="))),
    Capabilities: (each) => words(each.capabilities),
    Offers: (each) => words(each.offers),
  }, connectors)),
);

export const alerts = page("alerts", ({ alerts, rules }) => [
  card("Fired", table({
    Time: (each) => when(each.time),
    Alert: (each) => tag(each.alert, "bad"),
    What: (each) => words([each.detail]),
  }, alerts.toReversed(), { empty: "No alert has fired." })),
  card("Watching for", table({
    Alert: (each) => each.name,
    When: (each) => each.when,
    Notifies: (each) => words(each.notify),
    Degrades: (each) => each.degrade,
  }, rules)),
]);

export const rules = page("rules", (rules) => [
  card("Rules in force", facts([
    ["Version", code(rules.version)],
    ["Loaded", `${when(rules.loaded_at)}, on ${rules.instance}`],
    ["Last reload", rules.error ? h("span", { class: "bad" }, rules.error) : tag("no error", "good")],
    ["Needs a restart", rules.restart_needed.join(", ") || null],
    ["Files", rules.files.join("\n")],
  ])),
  card("Capabilities", table({
    Name: ([name]) => name,
    Calls: ([, rule]) => code(rule.calls),
    Roles: ([, rule]) => words(rule.roles),
    Written: ([, rule]) => rule.rule,
  }, Object.entries(rules.capabilities))),
]);
