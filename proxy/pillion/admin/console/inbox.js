import { get, post, session } from "./api.js";
import { button, card, code, facts, h, onChange, show, table, tag, when } from "./dom.js";

const TONES = { succeeded: "good", pending: "warn", unknown: "warn", running: "dim" };
const COLUMNS = {
  Asked: (task) => when(task.created),
  Agent: (task) => task.agent,
  Capability: (task) => task.capability,
  Call: (task) => code(`${task.method} ${task.url.slice(0, 160)}`),
};

function decisions(task, done) {
  const note = h("input", { class: "grow", placeholder: "A note, kept in audit", "aria-label": "Note", maxlength: 1000 });
  const said = h("p", { class: "bad", role: "alert" });
  const act = (action, more) => () =>
    post(`tasks/${task.task_id}/${action}`, { note: note.value, ...more }).then(done, (error) => show(said, error.message));
  const hasApproved = task.approvers.includes(session.get().name);
  const buttons = task.approvals_missing
    ? [hasApproved ? tag("you approved", "good") : button("Approve", act("approve"), "primary"), button("Reject", act("reject"))]
    : task.state === "unknown" && [button("It happened", act("resolve", { as: "succeeded" })), button("It did not", act("resolve", { as: "failed" }))];
  if (!buttons) return null;
  return [h("h3", {}, "Decision"), task.may_decide ? [h("div", { class: "row" }, note, buttons), said] : "Your roles do not let you decide on this."];
}

function details(task, done) {
  const { method, url, body, body_base64, headers = [], arguments: values } = task.request ?? task;
  return [
    h("h2", {}, `${task.agent} asks for ${task.capability} `, tag(task.reason === "rejected" ? "rejected" : task.state, TONES[task.state] ?? "bad")),
    facts([
      ["Purpose", task.description || null],
      ["Call", code(`${method} ${url}`)],
      ["Expires", when(task.approve_by)],
      ["Approved by", task.approvers.join(", ") || null],
      ["Still needs", task.approvals_missing ? `${task.approvals_missing} approval(s)` : null],
      ["Upstream said", task.status],
      ["Error", task.error?.detail],
      ["Note", task.note],
    ]),
    h("h3", {}, values ? "Arguments" : "Request"),
    values ? facts(values) : h("pre", {}, body ?? body_base64 ?? "It was not kept."),
    values && h("details", {}, h("summary", {}, "As it would be sent"), h("pre", {}, headers.map((line) => `${line.join(": ")}\n`), "\n", body)),
    decisions(task, done),
  ];
}

export function inbox(main, id) {
  const [lists, side] = [h("div", { class: "stack" }), h("section")];
  const open = (task) => (location.hash = `inbox/${task.task_id}`);
  const draw = onChange(([held, unknown]) =>
    show(
      lists,
      card("Waiting for approval", table(COLUMNS, held, { open, empty: "Nothing is waiting." })),
      card("Outcome unknown", h("p", { class: "dim" }, "These may have happened. Check upstream, then say."), table(COLUMNS, unknown, { open })),
    ),
  );

  async function refresh() {
    const [held, unknown] = await Promise.all(["pending", "unknown"].map(async (state) => (await get("tasks", { state })).tasks));
    draw([held.filter((task) => task.approvals_missing), unknown]);
  }

  async function load() {
    try {
      show(side, details(await get(`tasks/${encodeURIComponent(id)}`), () => Promise.all([load(), refresh()])));
    } catch (error) {
      show(side, error.message);
    }
  }

  show(main, h("div", { class: "split" }, lists, side));
  if (id) load();
  return refresh;
}
