import { download, get, queryString, resource, send } from "../lib/api.js";
import { h, redraw, svg } from "../lib/dom.js";
import { pagedList } from "../lib/list.js";
import { announce } from "../lib/overlays.js";
import { changing, link, opening, route } from "../lib/route.js";
import { when } from "../lib/time.js";
import { target, verdict } from "../lib/verdicts.js";
import { a, block, button, code, count, dim, facts, filters, loaded, notice, panel, part, split, tag } from "../lib/widgets.js";

const FILTERS = {
  q: "A call id, a code, part of a URL, a user or a conversation",
  agent: "Agent",
  capability: "Capability",
  decision: ["Verdict", { "": "any", allow: "allowed", refuse: "refused", would_refuse: "monitored" }],
  code: "Code",
  user: "End user",
  conversation: "Conversation",
  task_id: "Task id",
  event: ["Records", { "": "calls", operator: "operators' actions", all: "all" }],
  since: ["Since", "start"],
  until: ["Until", "end"],
};

const outcome = (record) => (record.event === "call" ? verdict(record) : tag(record.notes.action ?? record.event, record.decision === "refuse" ? "bad" : "plain"));
const who = ({ operator, agent, user }) => [operator && `${operator} · `, agent, user && ` for ${user}`];
const keyOf = (record) => (record.event === "call" ? record.call_id : `${record.call_id}.${record.event}`);
const COLUMNS = [
  ["Time", (record) => when(record.time), "time"],
  ["Call", (record) => [h("div", {}, record.url ? target(record) : record.detail), h("small", {}, who(record), record.capability && ` · ${record.capability}`)], "main"],
  ["Took", (record) => record.duration_ms !== null && `${Math.round(record.duration_ms)} ms`, "short extra"],
  ["Verdict", outcome, "verdict"],
];

function chart({ bars, until }) {
  const most = Math.max(1, ...bars.map((bar) => bar.calls));
  const total = (key) => bars.reduce((sum, bar) => sum + bar[key], 0);
  const piece = (bar, x, key) => svg("rect", { class: key, x, width: 0.82, y: 100 - (100 * bar[key]) / most, height: (100 * bar[key]) / most });
  const zoom = (bar, x) => () => (location.hash = changing({ since: bar.time, until: bars[x + 1]?.time ?? until }));
  const drawn = (bar, x) => svg("g", { onclick: zoom(bar, x) }, svg("title", {}, `${when(bar.time)}: ${count(bar.calls, "call")}, ${bar.refused} refused or held`), piece(bar, x, "calls"), piece(bar, x, "refused"));
  const legend = `${count(total("calls"), "call")}, ${total("refused").toLocaleString("en")} refused or held`;
  return [
    svg("svg", { viewBox: `0 0 ${bars.length} 100`, preserveAspectRatio: "none", role: "img", "aria-label": legend }, bars.map(drawn)),
    h("div", { class: "axis" }, h("span", {}, when(bars[0].time)), h("strong", {}, legend), h("span", {}, when(until))),
  ];
}

async function recordAt(key) {
  const [call_id, event] = key.split(".");
  const [record] = (await get("audit", { call_id, event })).records;
  if (!record) throw Object.assign(new Error("There is no such record."), { status: 404 });
  const rule = record.rule && (await get("rules/source", { at: record.rule, version: record.rules_version }).catch(() => null));
  return { ...record, source: rule };
}

function details(call) {
  const { trace, steps, replayed, ...notes } = call.notes;
  const run = (steps || notes.flow) && trace;
  const rule = call.source ? [block(call.source.text), !call.source.in_force && dim("This is the rule as it stood then.")] : dim("That version of the rules was not kept.");
  return [
    replayed && notice("plain", "This is a replay. The agent got the stored outcome of an earlier call, and nothing was sent again."),
    facts([
      ["Time", when(call.time)],
      ["Call", call.url && code(target(call))],
      ["Operator", call.operator],
      ["Agent", call.agent],
      ["End user", call.user && a(link("calls", "", { user: call.user }), call.user)],
      ["Conversation", call.conversation && a(link("calls", "", { agent: call.agent, conversation: call.conversation }), call.conversation)],
      [call.operator ? "Note" : "The agent was told", call.detail],
      ["Took", call.duration_ms !== null && `${call.duration_ms} ms, on ${call.instance}`],
      ["Call id", code(call.call_id)],
      ["Task", call.task_id && a(link("inbox", call.task_id, { state: "all" }), call.task_id)],
      ["Run", run && a(link("flows", trace), trace)],
      ["Facts", trace && !run && a(link("calls", "", { trace }), "This call and its look-ups")],
      ...Object.entries(notes).map(([name, value]) => [name.replaceAll("_", " "), typeof value === "object" ? JSON.stringify(value) : String(value)]),
    ]),
    call.request && part("Request, masked", block(call.request)),
    call.rule && call.capability !== "unlisted" ? part(`Decided by ${call.rule}`, rule) : !call.operator && part("No capability's rule decided this"),
  ];
}

export function calls() {
  const list = pagedList({ path: "audit", name: "records", noun: "record", key: keyOf, order: (record) => record.time, live: true, oldestFirst: true, empty: "No call fits." });
  const [bars, open] = [resource((query) => get("audit/chart", query)), resource(recordAt)];
  const query = () => ({ ...route().query, after: "" });
  let isExporting = false;

  async function save(format) {
    (isExporting = true), redraw();
    try {
      const answer = await send(`audit?${queryString({ ...query(), format, limit: "all" })}`, { within: 0 });
      download(await answer.blob(), `audit.${format}`);
      announce(`${count(Number(answer.headers.get("pillion-total")), "record")} exported.`);
    } finally {
      (isExporting = false), redraw();
    }
  }

  return {
    load: () => Promise.all([list.load(query()), bars.load(query()), route().id && open.load(route().id)]),
    view() {
      const exports = Object.entries({ csv: "CSV", jsonl: "JSON Lines" }).map(([format, name]) => button(`Export ${name}`, () => save(format), { disabled: isExporting, class: "quiet" }));
      const detail = route().id && panel(open.data ? [open.data.capability ?? "Record", " ", outcome(open.data)] : "Record", loaded(open, details));
      const drawing = h("section", { class: "card chart" }, bars.data && chart(bars.data));
      return split([filters(FILTERS, exports), drawing, list.view(COLUMNS, (record) => opening(keyOf(record)))], detail);
    },
  };
}
