// Runs the draft of a flow with sample arguments, and shows each step as it happens.
import { send } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { draft } from "../lib/draft.js";
import { fieldsOf } from "../lib/forms.js";
import { button, card, choice, dim, field, notice, tag } from "../lib/widgets.js";
import { parametersIn, QUESTION } from "./flow-forms.js";
import { outcome, shownValue } from "./trial.js";

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

export function draftRun(name) {
  const run = { steps: [], state: "new" };
  let [agent, args] = [null, {}];

  async function start(chosen) {
    Object.assign(run, { steps: [], state: "running", at_node: null, ended: null, fault: null }), redraw();
    try {
      const body = { agent: chosen, name, args, flow: draft.get("flows", name) };
      for await (const event of linesOf(await send("authoring/run", { body, within: 0 }))) {
        if (event.call_id) run.ended = event;
        else if (event.branch) run.steps.push(event);
        else run.at_node = event.node;
        redraw();
      }
    } catch (error) {
      run.fault = `${error.message}${error.status === 422 ? "\nA trial can use only capabilities that are published." : ""}`;
    }
    (run.state = run.ended?.code === "approval_pending" ? "paused" : "ended"), redraw();
  }

  const step = ({ node, branch, code, ms, value }) =>
    h("li", { key: node, class: code && "marked" }, h("details", {}, h("summary", {}, h("strong", {}, node), " ", tag(code ?? branch, code ? "bad" : "good"), ` ${ms} ms`), shownValue(value)));

  function view(flow) {
    const agents = Object.keys(draft.all("agents")).filter((each) => !draft.isNew("agents", each));
    const chosen = agents.includes(agent) ? agent : agents[0];
    const who = field("As the agent", choice(Object.fromEntries(agents.map((each) => [each, each])), { value: chosen, onchange: ({ target }) => ((agent = target.value), redraw()) }));
    const sample = fieldsOf({ properties: parametersIn(flow.params ?? QUESTION) }, args, (next) => ((args = next), redraw()));
    return card(
      "Try the draft",
      h("p", {}, dim("Its calls are real, and go through the agent's published rules. A write that they do not hold will happen.")),
      agents.length ? h("div", { class: "fields", role: "group", "aria-label": "Sample" }, who, sample) : notice("warn", "Publish an agent and its capabilities first."),
      h("div", {}, button("Run", () => start(chosen), { class: "primary", disabled: run.state === "running" || !chosen })),
      run.fault && notice("bad", run.fault),
      run.at_node && h("ol", { class: "timeline", "aria-label": "Steps" }, run.steps.map(step), run.state === "running" && h("li", { class: "marked" }, `${run.at_node}…`)),
      run.ended && outcome(run.ended),
    );
  }
  return { run, view };
}
