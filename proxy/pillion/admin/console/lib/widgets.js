import { h, redraw } from "./dom.js";
import { changing, opening, route } from "./route.js";
import { asTyped, instantOf, zone } from "./time.js";

const ARMED_AFTER_MS = 900;

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const tag = (text, tone = "plain") => h("span", { class: `tag ${tone}` }, text);
export const code = (text) => h("code", {}, text);
export const dim = (...text) => h("span", { class: "dim" }, text);
export const a = (href, ...text) => h("a", { href }, text);
export const block = (text) => h("pre", { tabindex: 0 }, text);
export const row = (...children) => h("div", { class: "row" }, children);
export const notice = (tone, ...text) => h("div", { class: `notice ${tone}` }, text);
export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const part = (title, ...children) => h("div", { key: title }, h("h3", {}, title), children);
export const field = (label, control, hint) => h("label", { key: label }, h("span", {}, label), control, hint && h("small", {}, hint));
export const button = (text, onclick, more) => h("button", { type: "button", onclick, ...more }, text);

export const choice = (options, more) =>
  h("select", more, Object.entries(options).map(([value, text]) => h("option", { value, key: value }, text)));

export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0 || value === "");
  return h("dl", {}, given.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

// A button that decides something. It ignores a double click, and is disabled for a moment after it appears, so that
// a second tap that was meant for what stood there before does nothing.
const firstSeen = new Map();
export function decisive(text, occasion, onclick, more = {}) {
  const key = `${text} ${occasion}`;
  if (!document.querySelector(`[data-occasion="${CSS.escape(key)}"]`)) {
    firstSeen.set(key, performance.now());
    setTimeout(redraw, ARMED_AFTER_MS + 20);
  }
  const disabled = more.disabled || performance.now() - firstSeen.get(key) < ARMED_AFTER_MS;
  return button(text, (event) => event.detail > 1 || onclick(event), { ...more, key, "data-occasion": key, disabled });
}

export function loaded({ data, error }, view) {
  const fault = error && h("div", { class: "notice bad", role: "alert", key: "fault" }, error.message);
  return [data && error?.status !== 404 ? view(data) : !error && h("p", { class: "empty" }, "Loading…"), fault];
}

export function panel(title, ...children) {
  const close = h("a", { href: opening(""), class: "button quiet" }, "Close");
  const head = h("div", { class: "row head" }, h("h2", { class: "grow", tabindex: -1 }, title), close);
  return h("section", { class: "panel", key: route().id, "aria-label": "Details" }, head, children);
}

export const split = (list, open) => h("div", { class: open ? "split open" : "split" }, h("div", { class: "stack" }, list), open);

export function tabs(name, options, current) {
  const tab = ([value, text]) => h("a", { href: changing({ [name]: value }), "aria-current": value === current && "true" }, text);
  return h("nav", { class: "tabs", "aria-label": "Views" }, Object.entries(options).map(tab));
}

// Each filter is a parameter of the address. It is a label for text, [label, options], or [label, "start" or "end"].
export function filters(wanted, ...actions) {
  const { query } = route();

  function apply(event) {
    event.preventDefault();
    const [form, changes] = [event.target.form ?? event.target, {}];
    for (const [name, typed] of new FormData(form)) {
      const kind = wanted[name][1];
      const isTime = ["start", "end"].includes(kind);
      if (!isTime || typed !== asTyped(query[name])) changes[name] = isTime ? instantOf(typed.trim(), { isEnd: kind === "end" }) : typed.trim();
    }
    location.hash = changing(changes);
  }

  function control([name, about]) {
    const [[label, kind], value] = [[about].flat(), query[name] ?? ""];
    if (typeof kind === "object") return field(label, choice(kind, { name, value }));
    const placeholder = kind && (kind === "end" ? "now" : "2026-12-01 09:30, or 15m");
    return field(kind ? `${label} (${zone.label()})` : label, h("input", { name, placeholder, value: kind ? asTyped(value) : value }));
  }

  const { q, ...others } = wanted;
  const set = Object.keys(others).filter((name) => query[name]).length;
  const search = h("input", { name: "q", type: "search", value: query.q ?? "", placeholder: q, "aria-label": "Search", class: "grow" });
  const more = h("details", { open: set > 0 }, h("summary", {}, `Filters${set ? ` (${set})` : ""}`), h("div", { class: "fields" }, Object.entries(others).map(control)));
  const top = row(search, h("button", {}, "Search"), actions);
  return h("form", { class: "filters", role: "search", onsubmit: apply, onchange: apply }, top, Object.keys(others).length > 0 && more);
}
