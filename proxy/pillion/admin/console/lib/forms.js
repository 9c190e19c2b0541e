// Forms made from JSON Schema. A form never changes its value: it gives `set` a new one, and keeps keys that it does not show.
import { h } from "./dom.js";
import { button, choice, field } from "./widgets.js";

const LONG = ["prompt", "system", "query", "text", "message", "question", "value"];
const HINTS = { CEL: "In CEL, like args.amount > 500", duration: "Like 30s, 10m or 24h" };
const TYPES = ["string", "integer", "number", "boolean", "array", "object"];
const PARAMETER = { type: "object", required: ["type"], properties: { type: { enum: TYPES }, description: { type: "string" }, required: { type: "boolean" } } };

export const titled = (key) => (key[0]?.toUpperCase() ?? "") + key.slice(1).replaceAll("_", " ");
export const listOf = (value) => [value ?? []].flat();
const isMapping = (value) => value?.constructor === Object;
const without = (object, key) => Object.fromEntries(Object.entries(object).filter(([name]) => name !== key));
export const withKey = (object, key, value) => (value === undefined ? without(object, key) : { ...object, [key]: value });
export const renamed = (object, from, to) => Object.fromEntries(Object.entries(object).map(([name, value]) => [name === from ? to : name, value]));

// Text stands for itself, unless it is a number, true, false, a list or an object in JSON.
function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
const asTyped = (value) => (value === undefined ? "" : typeof value === "string" && parsed(value) === value ? value : JSON.stringify(value));

function resolved(schema, context) {
  if (schema.$ref) return resolved({ ...context.root.$defs[schema.$ref.split("/").at(-1)], ...without(schema, "$ref"), description: schema.description }, context);
  return schema.anyOf ? resolved({ ...schema.anyOf[0], ...without(schema, "anyOf") }, context) : schema;
}

export const group = (label, ...children) => h("fieldset", { key: label }, h("legend", {}, label), children);
export const tick = (label, checked, onchange, more) =>
  h("label", { class: "tick", key: String([label].flat()[0]) }, h("input", { type: "checkbox", checked, onchange: (event) => onchange(event.target.checked), ...more }), h("span", {}, label));

// `context` has the `root` schema, and may have `refine`, which gives a key another schema, and `node`, which draws an inner node.
export function fieldsOf(schema, value, set, context = { root: schema }) {
  const { properties = {}, required = [], additionalProperties: others } = resolved(schema, context);
  const given = isMapping(value) ? value : {};
  function one(key) {
    const own = resolved(properties[key], context);
    return control(context.refine?.(key, own, given) ?? own, given[key], (next) => set(withKey(given, key, next)), key, required.includes(key), context);
  }
  const [first, rest] = [true, false].map((wanted) => Object.keys(properties).filter((key) => wanted === (required.includes(key) || !context.isRare?.(key))));
  const more = rest.length > 0 && h("details", { key: "more" }, h("summary", {}, "More settings"), h("div", { class: "form" }, rest.map(one)));
  return [first.toSorted((a, b) => required.includes(b) - required.includes(a)).map(one), more, others && rows(isMapping(others) ? others : {}, given, properties, set, context)];
}

function rows(schema, value, known, set, context) {
  const inner = resolved(schema, context);
  const empty = inner.start ?? (inner.type === "object" ? {} : "");
  function row(name, index) {
    const rename = ({ target }) => (target.value.trim() && !Object.hasOwn(value, target.value.trim()) ? set(renamed(value, name, target.value.trim())) : (target.value = name));
    const head = h("div", { class: "row" }, h("input", { value: name, "aria-label": "Name", class: "grow", onchange: rename }), button("Remove", () => set(without(value, name)), { class: "quiet", "aria-label": `Remove ${name}` }));
    const put = (next) => set({ ...value, [name]: next ?? empty });
    return h("div", { class: "entry", key: index, role: "group", "aria-label": name }, head, inner.properties ? fieldsOf(inner, value[name], put, context) : control(inner, value[name], put, "value", true, context));
  }
  const add = () => set({ ...value, [["new", ...Object.keys(value).map((_, n) => `new_${n + 2}`)].find((name) => !(name in value))]: empty });
  return [Object.keys(value).filter((name) => !(name in known)).map(row), h("div", { key: "add" }, button("Add", add, { class: "quiet" }))];
}

function control(schema, value, set, key, isRequired, context) {
  const [label, hint] = [schema.label ?? titled(key), HINTS[schema.title] ?? schema.description];
  const typed = (text, read, more = {}) =>
    field(label, h(more.type || !LONG.includes(key) ? "input" : "textarea", { value: text, list: context.suggestions, oninput: ({ target }) => set(target.value === "" ? undefined : read(target.value)), ...more }), hint);
  const chosen = (options) => {
    const all = [...new Map([[undefined, isRequired ? "Choose…" : (schema.unset ?? "default")], ...(value === undefined ? [] : [[value, asTyped(value)]]), ...options])];
    const onchange = ({ target }) => set(target.value ? JSON.parse(target.value) : undefined);
    return field(label, choice(Object.fromEntries(all.map(([each, text]) => [each === undefined ? "" : `${JSON.stringify(each)} `, text])), { value: value === undefined ? "" : `${JSON.stringify(value)} `, onchange }), hint);
  };
  const orNothing = (next) => set(isRequired || Object.keys(next).length ? next : undefined);

  if (schema.title === "node") return group(label, context.node(value ?? {}, set));
  if (schema.enum) return chosen(schema.enum.map((each) => [each, schema.names?.[each] ?? each]));
  if (schema.type === "boolean") return chosen([[true, "yes"], [false, "no"]]);
  if (schema.type === "array" && schema.items?.enum) {
    const toggle = (name) => (isOn) => orNothing(isOn ? [...listOf(value), name] : listOf(value).filter((each) => each !== name));
    const ticks = [...new Set([...schema.items.enum, ...listOf(value)])].map((name) => tick(name, listOf(value).includes(name), toggle(name)));
    return group(label, h("div", { class: "ticks" }, ticks), hint && h("small", {}, hint));
  }
  if (schema.type === "array" && schema.items?.type === "string") return typed(listOf(value).join(", "), (text) => text.split(",").map((each) => each.trim()).filter(Boolean), { placeholder: "a, b" });
  if (["integer", "number"].includes(schema.type)) return typed(String(value ?? ""), Number, { type: "number", step: "any" });
  if (schema.type === "string") return typed(String(value ?? ""), String);
  if (["params", "fields"].includes(key) && schema.additionalProperties === true) {
    schema = value?.type === "object" ? {} : { ...schema, additionalProperties: { ...PARAMETER, start: { type: "string" } } };
  }
  const hasKeys = schema.type === "object" && (schema.properties || schema.additionalProperties);
  return hasKeys ? group(label, hint && h("small", {}, hint), fieldsOf(schema, value, orNothing, context)) : typed(asTyped(value), parsed);
}
