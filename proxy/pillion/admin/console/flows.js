// Draws each flow, and shows a run step by step from its audit records.

import { get, hasRole } from "./api.js";
import { verdict } from "./calls.js";
import { card, code, h, onChange, show, svg, table, tag, when } from "./dom.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [150, 44, 290, 76];

// A node stands one column past the furthest that leads to it. They come in an order that allows this.
function places(nodes) {
  const [columns, filled, placed] = [new Map(), [], new Map()];
  for (const { name, next } of nodes) {
    const column = columns.get(name) ?? 0;
    filled[column] = (filled[column] ?? -1) + 1;
    placed.set(name, { x: 2 + column * ACROSS, y: 30 + filled[column] * DOWN });
    for (const target of Object.values(next)) columns.set(target, Math.max(columns.get(target) ?? 0, column + 1));
  }
  return placed;
}

function drawing({ name, nodes }, steps = []) {
  const at = places(nodes);
  const branchOf = (node) => steps.find((step) => step.node === node.name)?.branch;

  function edge(node, [target, branches]) {
    const [from, to] = [at.get(node.name), at.get(target)];
    const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
    const [middle, lift] = [(x1 + x2) / 2, to.x - from.x > ACROSS ? HEIGHT : 0]; // over the nodes that it skips
    const names = branches.map(([branch]) => branch);
    const d = `M${x1} ${y1} C${middle} ${y1 - lift} ${middle} ${y2 - lift} ${x2} ${y2} m-7 -4 l7 4 l-7 4`;
    const label = names.length === 1 && names[0] !== "done" && names[0];
    return [svg("path", { d, class: names.includes(branchOf(node)) && "taken" }), svg("text", { class: "dim", x: middle, y: (y1 + y2) / 2 - lift * 0.75 - 4 }, label)];
  }

  function box(node) {
    const [{ x, y }, branch] = [at.get(node.name), branchOf(node)];
    return svg(
      "g",
      { class: branch && (branch === "error" ? "failed" : "taken") },
      svg("title", {}, node.uses.join(", ")),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 8 }),
      svg("text", { x: x + WIDTH / 2, y: y + 19 }, node.name),
      svg("text", { class: "dim", x: x + WIDTH / 2, y: y + 35 }, node.type),
    );
  }

  const edges = nodes.map((node) => [...Map.groupBy(Object.entries(node.next), ([, target]) => target)].map((each) => edge(node, each)));
  const [width, height] = ["x", "y"].map((axis) => Math.max(...[...at.values()].map((place) => place[axis])));
  return svg("svg", { class: "flow", width: width + WIDTH + 4, height: height + HEIGHT + 4, role: "img", "aria-label": `The flow ${name}` }, edges, nodes.map(box));
}

const CALLS = {
  Time: (call) => when(call.time),
  Step: (call) => call.notes.step,
  Capability: (call) => call.capability,
  Verdict: verdict,
  Took: (call) => `${Math.round(call.duration_ms)} ms`,
  Tokens: ({ notes }) => (notes.input_tokens ?? 0) + (notes.output_tokens ?? 0) + (notes.judge_tokens ?? 0) || null,
  "Arguments, masked": (call) => code((call.detail ?? call.request ?? "").slice(0, 240)),
};

function run({ flows, records }) {
  const last = records.findLast((record) => record.notes.steps);
  const flow = flows.find((each) => each.name === (last?.capability ?? records[0]?.notes.flow));
  const [steps, calls] = [last?.notes.steps ?? [], Map.groupBy(records.filter((record) => record.notes.step), (call) => call.notes.step.split(".")[0])];
  const unfinished = [...calls.keys()].filter((node) => !steps.some((step) => step.node === node)).map((node) => ({ node }));
  const title = (step) => [step.node, " ", tag(step.branch ?? "not ended", step.branch === "error" ? "bad" : step.branch ? "good" : "warn"), step.branch && ` ${step.ms} ms`];
  return [
    card(last ? [`A run of ${last.capability}, by ${last.agent} `, verdict(last)] : records.length ? "A run under way" : "No such run", flow && drawing(flow, steps)),
    [...steps, ...unfinished].map((step) => card(title(step), table(CALLS, calls.get(step.node) ?? [], { empty: "It made no call." }))),
  ];
}

const RUNS = {
  Time: (call) => when(call.time),
  Agent: (call) => call.agent,
  Verdict: verdict,
  Steps: (call) => call.notes.steps.map((step) => step.node).join(" → "),
  Took: (call) => `${Math.round(call.duration_ms)} ms`,
};

function overview({ flows, runs }) {
  const open = (call) => (location.hash = `flows/${call.notes.trace}`);
  const ran = (records) => records.filter((record) => record.notes.steps).toReversed();
  if (!flows.length) return card("Flows", h("p", { class: "dim" }, "The rules have no flow."));
  return flows.map((flow, index) => card(flow.name, h("p", {}, flow.description), drawing(flow), runs[index] && table(RUNS, ran(runs[index].records), { open, empty: "No run in the last day." })));
}

export function flows(main, trace) {
  const redraw = onChange((data) => show(main, (trace ? run : overview)(data)));
  return async () => {
    const { flows } = await get("flows");
    if (trace) return redraw({ flows, ...(await get("audit", { trace, since: "7d", limit: 1000 })) });
    const recent = ({ name }) => hasRole("auditor") && get("audit", { capability: name, since: "1d", limit: 10 });
    redraw({ flows, runs: await Promise.all(flows.map(recent)) });
  };
}
