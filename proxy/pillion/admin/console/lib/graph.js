// Draws a flow from top to bottom.

import { h, svg } from "./dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [168, 52, 200, 112, 44];

// A node stands one row below the lowest that leads to it, unless it has been put somewhere.
export function places(nodes) {
  const depths = new Map(nodes.map(({ name }) => [name, 0]));
  for (const _ of nodes) {
    for (const { name, next } of nodes) {
      for (const to of Object.values(next)) depths.set(to, Math.min(nodes.length - 1, Math.max(depths.get(to) ?? 0, depths.get(name) + 1)));
    }
  }
  const rows = Map.groupBy(nodes, ({ name }) => depths.get(name));
  const widest = Math.max(...[...rows.values()].map((row) => row.length));
  const place = (node, row = rows.get(depths.get(node.name))) =>
    node.at ?? { x: MARGIN + (row.indexOf(node) + (widest - row.length) / 2) * ACROSS, y: 12 + depths.get(node.name) * DOWN };
  return new Map(nodes.map((node) => [node.name, place(node)]));
}

// `decorate` gives a node's class, attributes and extra shapes; `isTaken` says which branches a run followed.
export function graph(label, nodes, { decorate = () => ({}), isTaken = () => false, least = [0, 0], ...given } = {}) {
  const at = places(nodes);

  function edge(node, [target, branches]) {
    const [from, to, names] = [at.get(node.name), at.get(target), branches.map(([branch]) => branch)];
    if (!to) return null;
    const [x1, y1, x2, y2] = [from.x + WIDTH / 2, from.y + HEIGHT, to.x + WIDTH / 2, to.y];
    const [middle, bend] = [(y1 + y2) / 2, to.y - from.y > DOWN * 1.5 && Math.abs(x2 - x1) < WIDTH ? WIDTH * 0.8 : 0]; // round the nodes that it skips
    const d = `M${x1} ${y1} C${x1 + bend} ${middle} ${x2 + bend} ${middle} ${x2} ${y2} m-4 -7 l4 7 l4 -7`;
    const text = svg("text", { x: (x1 + x2) / 2 + bend * 0.75, y: middle + 4 }, names.filter((name) => name !== "done").join(", "));
    return svg("g", { class: names.some((name) => isTaken(node, name)) ? "edge taken" : "edge", key: `${node.name} ${target}` }, svg("path", { d }), text);
  }

  function box(node) {
    const [{ x, y }, { state = "", extra, ...attributes }] = [at.get(node.name), decorate(node, { width: WIDTH, height: HEIGHT })];
    const short = node.name.length > 20 ? `${node.name.slice(0, 19)}…` : node.name;
    const shapes = [svg("rect", { width: WIDTH, height: HEIGHT, rx: 10 }), svg("text", { x: WIDTH / 2, y: 22 }, short), svg("text", { class: "kind", x: WIDTH / 2, y: 39 }, node.type)];
    return svg("g", { class: `node ${state}`, key: node.name, transform: `translate(${x} ${y})`, ...attributes }, shapes, extra);
  }

  const edges = nodes.map((node) => [...Map.groupBy(Object.entries(node.next), ([, target]) => target)].map((each) => edge(node, each)));
  const [right, bottom] = ["x", "y"].map((axis) => Math.max(0, ...[...at.values()].map((place) => place[axis])));
  const size = { width: Math.max(least[0], right + WIDTH + MARGIN), height: Math.max(least[1], bottom + HEIGHT + 28) };
  return h("div", { class: "canvas", tabindex: 0, role: "group", "aria-label": label }, svg("svg", { class: "flow", ...size, ...given }, edges, nodes.map(box)));
}
