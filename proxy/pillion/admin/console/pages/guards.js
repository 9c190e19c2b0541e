// The form for one capability: what it does, and the common guards on it.
import { h } from "../lib/dom.js";
import { draft } from "../lib/draft.js";
import { fieldsOf, tick, withKey } from "../lib/forms.js";
import { button, choice, field } from "../lib/widgets.js";
import { callable, cause, isFree, problems, whoMayCall } from "./drafting.js";

const KINDS = ["all", "phone", "email", "card", "secret"];
const text = (label, description) => ({ type: "string", label, description });
const names = (label, description) => ({ type: "array", items: { type: "string" }, label, description });
const ticks = (label, options) => ({ type: "array", items: { enum: options }, label });
const object = (label, properties, required) => ({ type: "object", label, properties, required });
const whole = (label) => ({ type: "integer", label });

const PARAMS = { type: "object", additionalProperties: true, label: "Parameters" };
const EFFECT = { enum: ["read", "write"], label: "It is a", unset: "write, unless it is known to read" };
const APPROVAL = object("Approval", { roles: names("Approvers' roles", "By default, approver"), approvers: whole("How many must approve"), when: text("Only if", "In CEL, like args.amount > 500") });
const GUARDS = {
  mask: object("Mask", { request: ticks("In what the agent sends", KINDS), response: ticks("In what it gets back", KINDS), fields: names("Fields to hide") }),
  limit: object("Rate limit", { qps: { type: "number", label: "Calls a second" } }),
  when: text("Allow only if", "In CEL, like args.amount <= 500"),
};

function operationOf(asset, rule, tables) {
  if ("subscribe" in rule) return {};
  if ("query" in rule) return { query: text("Query", "One statement. Write :name for a parameter."), params: PARAMS };
  if ("sql" in rule) return { sql: { ...object("SQL", { tables: ticks("Tables", Object.keys(tables ?? {})), mask_columns: names("Columns to hide", "Like customers.phone"), max_rows: whole("Most rows") }, ["tables"]) } };
  if ("request" in rule) return { request: object("Request", { method: { enum: ["GET", "POST", "PUT", "PATCH", "DELETE"] }, path: text("Path", "Like /orders/{id}") }, ["method", "path"]), params: PARAMS };
  if ("publish" in rule) return { publish: object("Publish", { subjects: names("Subjects", "Like orders.*.created"), exchange: text("Exchange") }, ["subjects"]) };
  if (["model", "embedding"].includes(asset.kind)) return { tokens: object("Token budget", { max: whole("Most tokens"), per: text("In each", "Like 24h") }) };
  return asset.kind === "knowledge store" ? {} : { effect: EFFECT };
}

function mayWrite(asset, rule) {
  if (rule.effect) return rule.effect === "write";
  if (rule.request) return !["GET", undefined].includes(rule.request.method);
  if ("query" in rule) return Boolean(rule.query) && !/^\s*select\b/i.test(rule.query);
  return !("sql" in rule || "subscribe" in rule || ["model", "embedding", "knowledge store"].includes(asset.kind));
}

export function capabilityForm(asset, name, tables, index) {
  const rule = draft.get("capabilities", name);
  function set(next) {
    const kept = "query" in rule && !next.sql ? { ...next, query: next.query ?? "" } : next; // so that an emptied query stays one
    draft.change([["capabilities", name, mayWrite(asset, rule) && !mayWrite(asset, kept) ? withKey(kept, "approval") : kept]], cause());
  }
  const rename = ({ target }) => (isFree(target.value.trim(), callable()) ? draft.change([["capabilities", name], ["capabilities", target.value.trim(), rule]]) : (target.value = name));
  const { sql, query, params, ...common } = rule;
  const restyle = ({ target }) => draft.change([["capabilities", name, target.value === "query" ? { ...common, query: "" } : { ...common, sql: { tables: [] } }]]);
  const style = asset.kind === "database" && !rule.subscribe && field("The agent may", choice({ sql: "write its own SELECT on some tables", query: "run one fixed query" }, { value: sql ? "sql" : "query", onchange: restyle }));
  const operation = operationOf(asset, rule, tables);
  const isHeld = rule.approval !== "none";
  const approval = mayWrite(asset, rule) && [
    tick("Hold each write for approval", isHeld, (isOn) => set(withKey(rule, "approval", isOn ? undefined : "none"))),
    isHeld && fieldsOf({ properties: { approval: APPROVAL } }, rule, set),
  ];
  return h(
    "div",
    { class: "form entry", key: index, role: "group", "aria-label": `Capability ${name}` },
    h("div", { class: "row" }, h("input", { class: "grow", "aria-label": "Capability's name", value: name, onchange: rename }), button("Remove", () => draft.change([["capabilities", name]]), { class: "quiet" })),
    problems(draft.problemsAt("capabilities", name)),
    style,
    fieldsOf({ properties: { description: text("Description", "A model chooses a tool by this."), ...operation }, required: ["sql", "request", "publish"] }, rule, set),
    approval,
    h("details", { key: "guards" }, h("summary", {}, "Guards"), h("div", { class: "form" }, fieldsOf({ properties: GUARDS }, rule, set), whoMayCall("capabilities", name))),
  );
}
