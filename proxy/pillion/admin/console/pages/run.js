// One run of a flow, drawn on the flow as it was.

import { h } from "../lib/dom.js";
import { graph } from "../lib/graph.js";
import { link } from "../lib/route.js";
import { when } from "../lib/time.js";
import { verdict } from "../lib/verdicts.js";
import { a, dim, facts, notice, part, tag } from "../lib/widgets.js";

const TONES = { succeeded: "good", paused: "warn", running: "plain" };
export const runState = ({ state }) => tag(state, TONES[state] ?? "bad");

export function stateOfNode(run, name) {
  const step = run.steps.find((each) => each.node === name);
  if (step) return step.branch === "error" ? "failed" : "taken";
  return name === run.at_node ? (["paused", "running"].includes(run.state) ? "waiting" : "failed") : "";
}

export const tookBranch = (run) => (node, branch) => run.steps.some((step) => step.node === node.name && step.branch === branch);

export function runDetails(run) {
  const callsOf = (node) => run.calls.filter(({ notes }) => notes.step === node || notes.step?.startsWith(`${node}.`));
  const tokens = ({ notes }) => (notes.input_tokens ?? 0) + (notes.output_tokens ?? 0) + (notes.judge_tokens ?? 0);
  const call = (each) =>
    h("div", {}, a(link("calls", each.call_id), each.capability ?? "no capability"), " ", verdict(each), tokens(each) > 0 && dim(` ${tokens(each)} tokens`), h("small", {}, each.detail ?? each.request?.slice(0, 240)));

  function step({ node, branch, ms, code }) {
    const state = stateOfNode(run, node);
    const outcome = tag(code ?? branch ?? run.state, { taken: "good", waiting: "warn", failed: "bad" }[state]);
    const task = !branch && run.waits_for && h("div", {}, a(link("inbox", run.waits_for), "Open the task that it waits for"));
    return h("li", { key: node, class: state !== "taken" && "marked" }, h("strong", {}, node), " ", outcome, branch && dim(` ${ms} ms`), callsOf(node).map(call), task);
  }

  const unfinished = run.at_node && !run.steps.some((each) => each.node === run.at_node) ? [{ node: run.at_node }] : [];
  return [
    run.error && notice("bad", h("strong", {}, run.error.code), " ", run.error.detail),
    facts([["Agent", run.agent], ["End user", run.user], ["Conversation", run.conversation], ["Started", when(run.started)], ["Rules", run.rules_version]]),
    run.nodes.length > 0 && graph(`The flow ${run.flow}`, run.nodes, { decorate: ({ name }) => ({ state: stateOfNode(run, name) }), isTaken: tookBranch(run) }),
    part("Steps", h("ol", { class: "timeline" }, [...run.steps, ...unfinished].map(step))),
    run.next && notice("warn", `These are the last ${run.calls.length} of its ${run.total} calls. `, a(link("calls", "", { trace: run.id }), "See them all")),
  ];
}
