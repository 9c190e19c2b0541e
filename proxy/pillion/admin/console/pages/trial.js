// Calls a tool as an agent, and shows how a trial ended.
import { get, post, resource } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { fieldsOf } from "../lib/forms.js";
import { confirmed } from "../lib/overlays.js";
import { link } from "../lib/route.js";
import { a, block, button, choice, field, loaded, notice, part, tag } from "../lib/widgets.js";

export const shownValue = (value) => block((typeof value === "string" ? value : JSON.stringify(value, null, 2)).slice(0, 20000));

export function outcome({ code, detail, task_id, status, result }) {
  if (!code) return h("div", { role: "status", key: "outcome" }, tag(status < 300 ? "succeeded" : `failed ${status}`, status < 300 ? "good" : "bad"), shownValue(result));
  const isHeld = code === "approval_pending";
  const said = isHeld ? ["The call is held. ", a(link("inbox", task_id), "Another operator can approve it.")] : detail;
  return h("div", { role: "status", key: "outcome" }, notice(isHeld ? "warn" : "bad", h("strong", {}, code), " ", said));
}

export function toolTrial() {
  const tools = resource((agent) => get("authoring/tools", { agent }));
  let state = {};
  const change = (changes) => ((state = { ...state, ...changes }), redraw());

  async function run(tool) {
    const warning = () => h("p", {}, "This is a write. Unless its rule holds it, it will really happen.");
    if (tool.writes && !(await confirmed(`Call ${state.name} as ${state.agent}?`, warning, "Call it"))) return;
    const { agent, name, args, user } = state;
    change({ isRunning: true, ended: null });
    change({ ended: await post("authoring/try", { agent, name, args, user }).finally(() => change({ isRunning: false })) });
  }

  function form({ tools: known, may_have_a_user }) {
    const [tool, options] = [known[state.name], { "": "Choose…", ...Object.fromEntries(Object.keys(known).map((name) => [name, name])) }];
    const user = may_have_a_user && field("End user", h("input", { oninput: ({ target }) => change({ user: target.value }) }));
    return h(
      "div",
      { class: "form" },
      field("Tool", choice(options, { value: state.name ?? "", onchange: ({ target }) => change({ name: target.value, args: {}, ended: null }) }), tool?.description),
      tool && [fieldsOf(tool.schema, state.args, (args) => change({ args })), user, h("div", { key: "run" }, button("Try it", () => run(tool), { class: "primary", disabled: state.isRunning }))],
      state.ended && outcome(state.ended),
    );
  }

  return {
    load: (agent) => (agent === state.agent || (state = { agent }), tools.load(agent)),
    view: () => part("Try a tool as this agent", loaded(tools, form)),
  };
}
