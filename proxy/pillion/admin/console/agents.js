import { get, hasRole, post } from "./api.js";
import { button, card, choice, h, onChange, show, table, tag, when } from "./dom.js";

function standing({ degraded, mode }) {
  if (degraded) return [tag(degraded.to, "bad"), ` until ${when(degraded.until)}, by ${degraded.by}`];
  return mode === "monitor" ? tag("monitor", "warn") : tag("normal", "good");
}

function controls(agent, done) {
  const act = (action, body) => post(`agents/${encodeURIComponent(agent.name)}/${action}`, body).then(done);
  const to = choice("to", { throttle: "throttle", read_only: "read only", block: "block" });
  const lasts = choice("for", { "1h": "for an hour", "15m": "for 15 minutes", "1d": "for a day", "30d": "for 30 days" });
  const restore = agent.degraded && button("Restore", () => act("restore", {}));
  if (agent.degraded) to.value = "block";
  return [to, " ", lasts, " ", button("Degrade", () => act("degrade", { to: to.value, for: lasts.value })), " ", restore];
}

function grid(agents, capabilities) {
  const grant = (rule) => (rule.held ? tag("write, with approval", "warn") : tag(rule.effect, rule.effect === "read" ? "good" : "bad"));
  const columns = agents.map((agent) => [` ${agent.name}`, ([name, rule]) => agent.capabilities.includes(name) && grant(rule)]);
  const named = ([name, rule]) => [h("span", { title: rule.calls }, `${name} `), rule.mode === "monitor" && tag("monitor", "warn")];
  return table({ Capability: named, ...Object.fromEntries(columns) }, Object.entries(capabilities));
}

export function agents(main) {
  const columns = { Agent: (agent) => agent.name, Roles: (agent) => agent.roles.join(", "), Standing: standing };
  if (hasRole("responder", "approver")) columns.Action = (agent) => controls(agent, refresh);
  const draw = onChange(([agents, capabilities]) =>
    show(main, card("Agents", table(columns, agents)), card("Who may do what", grid(agents, capabilities))),
  );

  async function refresh() {
    const [{ agents }, { capabilities }] = await Promise.all([get("agents"), get("rules")]);
    draw([agents, capabilities]);
  }
  return refresh;
}
