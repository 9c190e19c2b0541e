// Everything reaches the page as a text node or an attribute, never as markup.

// Characters that are invisible or reorder text could show an approver one thing and send another.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const plainly = (text) => String(text).replace(UNSEEN, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value);
  }
  return show(element, children);
}

export function show(element, ...children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...shown.map((child) => (child instanceof Node ? child : plainly(child))));
  return element;
}

export const h = (name, attributes = {}, ...children) => filled(document.createElement(name), attributes, children);
export const svg = (name, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

export const tag = (text, tone = "dim") => h("span", { class: `tag ${tone}` }, text);
export const code = (text) => h("code", {}, text);
export const card = (title, ...children) => h("section", {}, h("h2", {}, title), children);
export const field = (label, input) => h("label", {}, label, input);
export const button = (text, click, kind) => h("button", { type: "button", click, class: kind }, text);
export const choice = (name, options) =>
  h("select", { name }, Object.entries(options).map(([value, text]) => h("option", { value }, text)));

export function when(time) {
  const date = new Date(time);
  return time && (date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString());
}

export const facts = (pairs) =>
  h("dl", {}, pairs.filter(([, value]) => value != null).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export function table(columns, rows, { open, empty = "None." } = {}) {
  if (!rows.length) return h("p", { class: "dim" }, empty);
  const opens = (row) => open && { tabindex: 0, click: () => open(row), keydown: (event) => event.key === "Enter" && open(row) };
  const line = (row) => h("tr", opens(row), Object.values(columns).map((cell) => h("td", {}, cell(row))));
  const head = h("tr", {}, Object.keys(columns).map((name) => h("th", { scope: "col" }, name)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(line)));
}

// Draws again only when the data has changed, so that a selection or the focus is not lost for nothing.
export function onChange(draw) {
  let last;
  return (data) => last !== (last = JSON.stringify(data)) && draw(data);
}
