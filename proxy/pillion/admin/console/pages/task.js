// One task, with what a person needs to judge it.

import { get, hasRole, post, resource, session } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { announce, confirmed } from "../lib/overlays.js";
import { link, route } from "../lib/route.js";
import { until, when } from "../lib/time.js";
import { target } from "../lib/verdicts.js";
import { a, block, code, count, decisive, dim, facts, field, loaded, notice, panel, part, row, tag } from "../lib/widgets.js";
import { timeline } from "./conversations.js";

const TONES = { succeeded: "good", pending: "warn", unknown: "warn", running: "plain" };

export function standing({ state, reason, approvals_missing }) {
  const word = state === "pending" ? (approvals_missing ? "waiting" : "to be sent") : state === "canceled" ? reason : state;
  return tag(word, TONES[state] ?? "bad");
}

function upload({ name, filename, type, bytes, sha256, text, is_cut }) {
  const about = [filename, type, count(bytes, "byte")].filter(Boolean).join(" · ");
  const content = text === undefined ? h("p", { class: "dim" }, "It is not text. SHA-256: ", code(sha256)) : block(text);
  return h("div", {}, h("strong", {}, name), " ", dim(about), content, is_cut && notice("warn", "Only the start of this part is shown."));
}

function request({ body, body_base64, headers, parts, arguments: values }) {
  const binary = body_base64 && notice("warn", `The body is not text (${count(atob(body_base64).length, "byte")}), and cannot be shown.`);
  return [
    values?.length > 0 && part("Arguments", facts(values.map(([name, value]) => [name, h("bdi", {}, value)]))),
    parts && part("Upload", parts.map(upload)),
    binary,
    !headers && body && part("Request, masked", block(body)),
    headers && h("details", {}, h("summary", {}, "As it would be sent"), block([headers.map((line) => `${line.join(": ")}\n`), "\n", body])),
  ];
}

function context({ reasons, facts: known = {}, said = [], labels = [], untrusted = [], earlier_calls = [] }) {
  const origin = ({ value, first_seen: at }) => h("li", {}, code(value), at ? ` first appeared in the result of ${at.capability}, at ${when(at.time)}.` : " came from neither the user nor a result.");
  return [
    reasons.length > 0 && part("Why it is held", h("ul", {}, reasons.map((text) => h("li", {}, text)), untrusted.map(origin))),
    said.length > 0 && part("What the user said", said.map((text) => h("blockquote", {}, text))),
    Object.keys(known).length > 0 && part("Facts", Object.entries(known).map(([name, value]) => [h("strong", {}, name), block(JSON.stringify(value, null, 2))])),
    earlier_calls.length > 0 && h("details", { key: "earlier", open: labels.length > 0 }, h("summary", {}, `The conversation's last ${count(earlier_calls.length, "call")} `, labels.map((label) => tag(label, "warn"))), timeline(earlier_calls)),
  ];
}

export function taskPanel(status) {
  let [whole, isBusy] = [{}, false];

  // Showing a request unmasked is audited, so it is fetched again only when the task has changed.
  const source = resource(async (id) => {
    const path = `tasks/${encodeURIComponent(id)}`;
    const brief = whole.task_id === id && (await get(path, { brief: true }));
    if (!brief || brief.state !== whole.state || brief.approve_by !== whole.approve_by) return (whole = await get(path));
    return { ...whole, ...brief };
  });

  async function decide(task, action, form, more) {
    const body = { ...Object.fromEntries(new FormData(form)), as_of: task.approve_by, ...more };
    if (action !== "reject") delete body.note;
    (isBusy = true), redraw();
    try {
      announce(`The task is now ${(await post(`tasks/${task.task_id}/${action}`, body)).state}.`);
    } finally {
      await status.refresh();
      (isBusy = false), redraw();
      if (document.activeElement === document.body) document.querySelector(".panel h2")?.focus({ preventScroll: true });
    }
  }

  async function resolve(task, as, form) {
    const effect = as === "succeeded" ? "The agent will be told that it succeeded." : "The agent will be free to send it again.";
    const title = `Record that this write ${as === "succeeded" ? "happened" : "did not happen"}?`;
    if (await confirmed(title, () => h("p", {}, effect), "Record it")) await decide(task, "resolve", form, { as });
  }

  function decision(task) {
    if (!task.approvals_missing && task.state !== "unknown") return null;
    if (!task.may_decide) return notice("plain", "Your roles do not let you decide on this.");
    const [disabled, occasion] = [isBusy || status.isDown, `${task.task_id} ${task.approve_by}`];
    const text = (name, label) => field(label, h("input", { name, maxlength: 1000, autocomplete: "off" }));
    const act = (action) => (event) => decide(task, action, event.target.form);
    const approve = task.approvers.includes(session.get().name)
      ? tag("you approved", "good")
      : decisive("Approve", occasion, act("approve"), { class: "primary", disabled: disabled || task.agent_degraded });
    const outcome = (label, as) => decisive(label, occasion, (event) => resolve(task, as, event.target.form), { disabled });
    const controls = task.approvals_missing
      ? [text("note", "Reason for a rejection, sent to the agent"), row(approve, decisive("Reject", occasion, act("reject"), { class: "danger", disabled }))]
      : row(outcome("It happened", "succeeded"), outcome("It did not", "failed"));
    return h("form", { class: "decision", key: task.state, onsubmit: (event) => event.preventDefault() }, text("private_note", "Note, for audit only"), controls);
  }

  function content(task) {
    const decided = { rejected: "Rejected by", resolved: "Resolved by" }[task.reason];
    const conversation = task.conversation && (hasRole("auditor") ? a(link("calls", "", { agent: task.agent, conversation: task.conversation }), task.conversation) : task.conversation);
    return [
      task.agent_degraded && notice("warn", `${task.agent} is degraded, so this cannot be sent now. It keeps waiting; `, a(link("agents", task.agent), "restore the agent"), " to approve it."),
      task.state === "unknown" && notice("warn", "This write was sent, and may have happened. Check the upstream, and then record what you found."),
      facts([
        ["Purpose", task.description || null],
        ["Call", code(target(task.request ?? task))],
        ["Agent", task.agent],
        ["End user", task.user],
        ["Conversation", conversation],
        ["Asked", when(task.created)],
        ["Expires", task.approvals_missing > 0 && `${when(task.approve_by)}, in ${until(task.approve_by)}`],
        ["Approved by", task.approvers.join(", ") || null],
        ["Still needs", task.approvals_missing > 0 && task.approvers.length > 0 && count(task.approvals_missing, "approval")],
        [decided, decided && task.decided_by],
        [task.reason === "rejected" ? "Reason given" : "Note", task.note],
        ["Upstream's status", task.status],
        ["Error", task.error?.detail],
        ["Audit", hasRole("auditor") && a(link("calls", "", { task_id: task.task_id, event: "all" }), "Every record of this task")],
      ]),
      task.request ? request(task.request) : notice("plain", "Its request was not kept."),
      context(task),
      decision(task),
    ];
  }

  return {
    load: () => route().id && source.load(route().id),
    view: () => route().id && panel(source.data ? [source.data.capability, " ", standing(source.data)] : "Task", loaded(source, content)),
  };
}
