import { get, hasRole, resource } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { graph } from "../lib/graph.js";
import { pagedList } from "../lib/list.js";
import { opening, route } from "../lib/route.js";
import { span, when } from "../lib/time.js";
import { card, dim, filters, loaded, panel, split, tabs } from "../lib/widgets.js";
import { runDetails, runState } from "./run.js";

const STATES = ["running", "paused", "succeeded", "refused", "failed", "interrupted"];
const FILTERS = { q: "A run's id, a flow, a user or an error", flow: "Flow", agent: "Agent", state: ["State", { "": "any", ...Object.fromEntries(STATES.map((each) => [each, each])) }] };
const path = (run) => [...new Set([...run.steps.map((step) => step.node), run.at_node])].filter(Boolean).join(" → ");
const COLUMNS = [
  ["Started", (run) => when(run.started), "time"],
  ["Run", (run) => [h("div", {}, h("strong", {}, run.flow), " ", path(run)), h("small", {}, run.agent, run.user && ` for ${run.user}`, run.error && ` · ${run.error.detail}`)], "main"],
  ["Took", (run) => span((new Date(run.updated) - new Date(run.started)) / 1000), "short extra"],
  ["State", runState, "short"],
];

function diagrams({ flows }) {
  const one = (flow) => card(flow.name, h("p", {}, dim(flow.description)), graph(`The flow ${flow.name}`, flow.nodes));
  return flows.length ? h("div", { class: "tiles" }, flows.map(one)) : card(null, h("p", { class: "empty" }, "The rules have no flow."));
}

export function flows() {
  const runs = pagedList({ path: "runs", name: "runs", noun: "run", key: (run) => run.id, order: (run) => run.started, live: true, empty: "No run fits." });
  const [all, open] = [resource(() => get("flows")), resource((id) => get(`runs/${encodeURIComponent(id)}`))];
  const showsRuns = () => hasRole("auditor") && route().query.view !== "diagrams";

  return {
    load: ({ id, query: { view, ...query } } = route()) => Promise.all([showsRuns() ? runs.load(query) : all.load(), id && open.load(id)]),
    view() {
      const views = hasRole("auditor") && tabs("view", { "": "Runs", diagrams: "Diagrams" }, route().query.view ?? "");
      const detail = route().id && panel(open.data ? [open.data.flow, " ", runState(open.data)] : "Run", loaded(open, runDetails));
      return split([views, showsRuns() ? [filters(FILTERS), runs.view(COLUMNS, (run) => opening(run.id))] : loaded(all, diagrams)], detail);
    },
  };
}
