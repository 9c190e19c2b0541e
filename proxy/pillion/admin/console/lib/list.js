// Tables, and lists that are read a page at a time.

import { get, resource } from "./api.js";
import { h, redraw } from "./dom.js";
import { changing, route } from "./route.js";
import { button, count, loaded } from "./widgets.js";

export const PAGE_SIZE = 50;

// A column is [heading, cell, class]. `main` takes the room that is left, and `extra` gives way where there is little.
// The roles are spelled out because a phone lays the rows out otherwise than as a table.
export function table(columns, rows, { key, href, isGone = () => false } = {}) {
  const linked = columns.findIndex(([, , kind]) => !kind?.includes("tick"));

  function line(item) {
    const target = href?.(item);
    const cell = ([, content, kind], index) =>
      h("td", { class: kind, role: "cell" }, target && index === linked ? h("a", { href: target }, content(item)) : content(item));
    const onclick = target && ((event) => event.target.closest("a, input, button, .tick") || (location.hash = target));
    const state = [target && "opens", isGone(item) && "gone", key?.(item) === route().id && "current"].filter(Boolean).join(" ");
    return h("tr", { key: key?.(item), class: state, role: "row", onclick }, columns.map(cell));
  }

  const head = h("tr", { role: "row" }, columns.map(([title, , kind]) => h("th", { scope: "col", class: kind, role: "columnheader" }, title)));
  return h("table", { role: "table" }, h("thead", {}, head), h("tbody", {}, rows.map(line)));
}

// Whether rows may move by themselves. A finger gives no warning before it lands.
const isLeftAlone = () => matchMedia("(hover: hover)").matches && !scrollY && !route().id && !document.querySelector(".list:is(:hover, :focus-within)");

// A refresh changes rows in place. New rows wait behind a button, unless the list is `live` and left alone.
export function pagedList({ fetch, path, name, noun, key, order, live, oldestFirst, empty }) {
  const source = resource(fetch ?? ((query) => get(path, query)));
  const rowsOf = (page) => (oldestFirst ? page[name].toReversed() : page[name]);
  const earlier = []; // the cursors of the pages before this one
  let [shown, asked] = [null, null];
  const showLatest = () => (shown = source.data && { rows: rowsOf(source.data), next: source.data.next });
  const latest = () => new Map(rowsOf(source.data).map((item) => [key(item), item]));

  const self = {
    get data() {
      return source.data;
    },
    rows: () => shown?.rows ?? [],
    // A row that is missing may only have been pushed to the next page.
    isGone(item) {
      const rows = rowsOf(source.data);
      return !rows.some((each) => key(each) === key(item)) && (!source.data.next || order(item) > order(rows.at(-1)));
    },
    async load(query) {
      query = { ...query, limit: PAGE_SIZE, after: route().query.after };
      if (asked !== (asked = JSON.stringify(query))) shown = null;
      await source.load(query);
      if (!shown?.rows.length || (live && isLeftAlone())) showLatest();
      else if (source.data) shown.rows = shown.rows.map((item) => latest().get(key(item)) ?? item);
      redraw();
    },
    view: (columns, href, ...actions) =>
      h("section", { class: "card list" }, loaded({ data: shown && source.data, error: source.error }, () => content(columns, href, actions))),
  };

  function content(columns, href, actions) {
    const { rows, next } = shown;
    const hasChanged = String(rows.map(key)) !== String([...latest().keys()]);
    const go = (after) => ((location.hash = changing({ after })), scrollTo(0, 0));
    const { after } = route().query;
    const summary = `${rows.length < source.data.total ? `Showing ${rows.length} of ` : ""}${count(source.data.total, noun)}`;
    return [
      h("div", { class: "bar" }, h("span", { class: "grow" }, summary), hasChanged && button("Show changes", () => (showLatest(), redraw()), { class: "accent", key: "changes" }), actions),
      rows.length ? table(columns, rows, { key, href, isGone: self.isGone }) : h("p", { class: "empty" }, empty),
      (after || next) &&
        h("div", { class: "bar end", key: "pages" }, button("Previous", () => go(earlier.pop()), { disabled: !after }), button("Next", () => (earlier.push(after), go(next)), { disabled: !next })),
    ];
  }

  return self;
}

// Pages and searches what the rules in force hold, which comes in one response.
export function inMemory(name, itemsOf) {
  return async ({ q = "", after, limit }) => {
    const [whole, words] = [await itemsOf(), q.toLowerCase().split(/\s+/)];
    const fitting = whole[name].filter((item) => words.every((word) => JSON.stringify(Object.values(item)).toLowerCase().includes(word)));
    const start = Number(after) || 0;
    return { ...whole, [name]: fitting.slice(start, start + limit), total: fitting.length, next: start + limit < fitting.length ? String(start + limit) : null };
  };
}
