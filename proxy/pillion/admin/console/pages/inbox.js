import { post } from "../lib/api.js";
import { h, redraw } from "../lib/dom.js";
import { pagedList } from "../lib/list.js";
import { announce, confirmed, report } from "../lib/overlays.js";
import { opening, route } from "../lib/route.js";
import { until, when } from "../lib/time.js";
import { target } from "../lib/verdicts.js";
import { button, count, dim, facts, field, filters, split, tabs, tag } from "../lib/widgets.js";
import { standing, taskPanel } from "./task.js";

const FILTERS = { q: "An argument, a user, a reason or an id", agent: "Agent", capability: "Capability", user: "End user" };
const isAlike = (one, other) => one.agent === other.agent && one.capability === other.capability;
const valuesOf = (tasks, name) => tasks.map((task) => task.key_arguments.find((pair) => pair[0] === name)?.[1]);

// Puts first the arguments in which a task differs from the like ones beside it.
function telling(task, rows) {
  const alike = rows.filter((other) => isAlike(task, other));
  const isCommon = ([name]) => new Set(valuesOf(alike, name)).size === 1;
  const pairs = task.key_arguments.toSorted((one, other) => isCommon(one) - isCommon(other)).slice(0, 5);
  const urlTells = !pairs.length || alike.some((other) => other.url.split("?")[0] !== task.url.split("?")[0]);
  const pair = ([name, value]) => h("span", { class: "pair" }, dim(name), " ", h("bdi", {}, value.slice(0, 60)), " ");
  return [urlTells && h("span", { class: "pair" }, task.url.replace(/^\w+:\/\/[^/]+/, ""), " "), pairs.map(pair)];
}

function summary(tasks) {
  function spread(values) {
    const distinct = [...new Set(values.map((value) => value ?? "(absent)"))];
    if (distinct.length === 1) return `${distinct[0]} in all`;
    if (!values.every((value) => /^-?\d{1,15}(\.\d+)?$/.test(value))) return `${distinct.length} different: ${distinct.join(", ")}`;
    return `from ${Math.min(...values)} to ${Math.max(...values)}`;
  }
  function described(name) {
    const values = valuesOf(tasks, name);
    const isAmount = !/(^|[._])id$|Id$/.test(name) && values.every((value) => /^-?\d{1,12}(\.\d+)?$/.test(value));
    return [name, spread(values) + (isAmount ? `; total ${+values.reduce((sum, value) => sum + Number(value), 0).toFixed(8)}` : "")];
  }
  const names = new Set(tasks.flatMap((task) => task.key_arguments.map(([name]) => name)));
  const about = [["Call", spread(tasks.map(target))], ["End user", tasks.some((task) => task.user) && spread(tasks.map((task) => task.user))]];
  return facts([...about, ["Held because", [...new Set(tasks.flatMap((task) => task.reasons))].join(" ")], ...[...names].map(described)]);
}

export function inbox(status) {
  const list = pagedList({ path: "tasks", name: "tasks", noun: "write", key: (task) => task.task_id, order: (task) => task.created, empty: "Nothing is waiting here." });
  const [detail, ticked] = [taskPanel(status), new Set()];
  const state = () => route().query.state || "held";
  const isOpen = (task) => task.approvals_missing && !list.isGone(task);
  const chosen = () => list.rows().filter((task) => ticked.has(task.task_id) && isOpen(task));
  const mayTick = (task, [first] = chosen()) => isOpen(task) && (!first || isAlike(task, first));

  async function decideTogether(action) {
    const [tasks, verb, body] = [chosen(), action === "approve" ? "Approve" : "Reject", { action }];
    const text = (name, label) => field(label, h("input", { maxlength: 1000, oninput: (event) => (body[name] = event.target.value) }));
    const content = () => [summary(tasks), action === "reject" && text("note", "Reason, sent to the agent"), text("private_note", "Note, for audit only")];
    const title = `${verb} ${count(tasks.length, "call")} to ${tasks[0].capability} by ${tasks[0].agent}?`;
    if (!(await confirmed(title, content, `${verb} all ${tasks.length}`, action === "approve" ? "primary" : "danger"))) return;
    const { decided, failed } = await post("tasks/decide", { ...body, tasks: Object.fromEntries(tasks.map((task) => [task.task_id, task.approve_by])) });
    const faults = Object.values(failed);
    if (faults.length) report(`${faults.length} of ${tasks.length} were not decided. ${[...new Set(faults)].join(" ")}`);
    ticked.clear();
    announce(`${count(decided, "call")} decided.`);
    await status.refresh();
  }

  function tickAll(event) {
    const first = chosen()[0] ?? list.rows().find(isOpen);
    for (const task of list.rows()) event.target.checked && mayTick(task, [first]) ? ticked.add(task.task_id) : ticked.delete(task.task_id);
    redraw();
  }

  function tick(task) {
    const onchange = (event) => (ticked[event.target.checked ? "add" : "delete"](task.task_id), redraw());
    return h("input", { type: "checkbox", "aria-label": `Select ${task.capability} of ${when(task.created)}`, checked: ticked.has(task.task_id), disabled: !mayTick(task), onchange });
  }

  function columns() {
    const all = h("input", { type: "checkbox", "aria-label": "Select all like writes on this page", checked: chosen().length > 0, onchange: tickAll });
    const ends = (task) => (list.isGone(task) ? tag("settled") : task.approvals_missing ? `in ${until(task.approve_by)}` : standing(task));
    const why = (task) => h("small", {}, [task.agent, task.user && `for ${task.user}`, task.reasons.join(" ")].filter(Boolean).join(" · "));
    return [
      state() === "held" && [all, tick, "tick"],
      ["Call", (task) => h("strong", {}, task.capability), "name"],
      ["What tells it apart", (task) => [h("div", {}, telling(task, list.rows())), why(task)], "main"],
      ["Asked", (task) => when(task.created), "time extra"],
      [state() === "held" ? "Expires" : "State", ends, "short"],
    ].filter(Boolean);
  }

  return {
    load: () => Promise.all([list.load({ ...route().query, state: state() === "all" ? "" : state() }), detail.load()]),
    view() {
      const counted = (text, number) => `${text}${number === undefined ? "" : ` (${number.toLocaleString("en")})`}`;
      const views = { held: counted("Waiting", status.overview.held), unknown: counted("Outcome unknown", status.overview.unknown), all: "All" };
      const number = list.data ? chosen().length : 0;
      const together = (action, text) => button(`${text} ${number}…`, () => decideTogether(action), { key: action, disabled: status.isDown });
      const actions = number > 0 && [together("approve", "Approve"), together("reject", "Reject")];
      const rows = list.view(list.data ? columns() : [], (task) => opening(task.task_id), actions);
      return split([tabs("state", views, state()), filters(FILTERS), rows], detail.view());
    },
  };
}
