// Builds elements, and patches the page to match them. Everything reaches the page as text, never as markup.

// Characters that are invisible or reorder text could show an approver one thing and send another.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;
const plainly = (text) => String(text).replace(UNSEEN, (found) => `\\u{${found.codePointAt(0).toString(16)}}`);

// What a person can change. The page overwrites it only when the view asks for something other than before.
const THEIRS = ["value", "open"];

function nodesOf(children) {
  const shown = children.flat(Infinity).filter((child) => child || child === 0);
  return shown.map((child) => (child instanceof Node ? child : new Text(plainly(child))));
}

function filled(element, given, children) {
  element.append(...nodesOf(children));
  element.given = given;
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined || value === null || value === false || name === "key") continue;
    if (name.startsWith("on") || name === "value" || name === "checked") element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

export const h = (name, given = {}, ...children) => filled(document.createElement(name), given, children);
export const svg = (name, given = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), given, children);

const kindOf = (node) => `${node.nodeName} ${node.given?.key ?? ""}`;

// Keeps every element that it can, and so the focus, the scroll, a selection and half-filled controls.
export function patch(parent, ...children) {
  const unused = Map.groupBy(parent.childNodes, kindOf);
  const pairs = nodesOf(children).map((wanted) => [unused.get(kindOf(wanted))?.shift(), wanted]);
  for (const node of [...unused.values()].flat()) node.remove();
  pairs.forEach(([kept, wanted], index) => {
    const [node, there] = [kept ? updated(kept, wanted) : wanted, parent.childNodes[index]];
    if (node !== there) parent.insertBefore(node, there ?? null);
  });
}

function updated(element, wanted) {
  if (element instanceof Text) return element.data === wanted.data ? element : Object.assign(element, { data: wanted.data });
  const [before, after] = [element.given ?? {}, wanted.given];
  patch(element, ...wanted.childNodes);
  for (const name of Object.keys({ ...before, ...after })) {
    const isTyping = name === "value" && element === document.activeElement && element.type !== "select-one";
    if (name === "key" || (THEIRS.includes(name) && (before[name] === after[name] || isTyping))) continue;
    if (name.startsWith("on")) element[name] = after[name] || null;
    else if (name === "value" || name === "checked") element[name] = after[name] ?? "";
    else if (!wanted.hasAttribute(name)) element.removeAttribute(name);
    else if (element.getAttribute(name) !== wanted.getAttribute(name)) element.setAttribute(name, wanted.getAttribute(name));
  }
  element.given = after;
  return element;
}

let draw = () => {};
export const redraw = () => draw();
export function mount(root, view) {
  draw = () => patch(root, view());
  draw();
}
