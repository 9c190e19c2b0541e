import { get, send } from "./api.js";
import { button, choice, code, facts, field, h, onChange, show, svg, table, tag, when } from "./dom.js";

const EXPORTED = 10000;

export function verdict({ decision, code, notes }) {
  if (notes.would_refuse) return tag(`monitor: ${notes.would_refuse}`, "warn");
  return decision === "allow" ? tag("allowed", "good") : tag(code, code === "approval_pending" ? "warn" : "bad");
}

const COLUMNS = {
  Time: (call) => when(call.time),
  Agent: (call) => call.agent,
  Capability: (call) => call.capability,
  Verdict: verdict,
  Status: (call) => call.status,
  Call: (call) => code(`${call.method} ${call.url.slice(0, 160)}`),
};

function chart(bars) {
  const most = Math.max(1, ...bars.map((bar) => bar.calls));
  const total = (key) => bars.reduce((sum, bar) => sum + bar[key], 0).toLocaleString();
  const part = (bar, x, key) => svg("rect", { class: key, x, width: 0.85, y: most - bar[key], height: bar[key] });
  const drawn = (bar, x) =>
    svg("g", {}, svg("title", {}, `${when(bar.time)}: ${bar.calls} calls, ${bar.refused} refused`), part(bar, x, "calls"), part(bar, x, "refused"));
  const frame = { class: "chart", viewBox: `0 0 ${bars.length} ${most}`, preserveAspectRatio: "none", role: "img", "aria-label": "Calls and refusals" };
  const legend = h("span", {}, `${total("calls")} calls, `, h("span", { class: "bad" }, `${total("refused")} refused`));
  return [svg("svg", frame, bars.map(drawn)), h("div", { class: "axis" }, h("span", {}, when(bars[0].time)), legend, h("span", {}, when(bars.at(-1).time)))];
}

async function details(call, close) {
  const source = call.rule && (await get("rules/source", { at: call.rule }).catch(() => null));
  const { trace, steps, ...notes } = call.notes;
  const isCurrent = source?.version === call.rules_version;
  return [
    h("div", { class: "row" }, h("h2", { class: "grow" }, verdict(call), ` ${call.capability ?? ""}`), button("Close", close)),
    facts([
      ["Agent", call.agent],
      ["Call", code(`${call.method} ${call.url}`)],
      ["Told", call.detail],
      ["Took", `${call.duration_ms} ms, on ${call.instance}`],
      ["Call id", code(call.call_id)],
      ["Task", call.task_id && h("a", { href: `#inbox/${call.task_id}` }, call.task_id)],
      ["Run", trace && h("a", { href: `#flows/${trace}` }, steps ? steps.map((step) => step.node).join(" → ") || trace : trace)],
      ...Object.entries(notes).map(([name, value]) => [name, String(value)]),
    ]),
    call.request && [h("h3", {}, "Request, masked"), h("pre", {}, call.request)],
    h("h3", {}, call.rule && call.capability !== "unlisted" ? `Decided by ${call.rule}, in rules ${call.rules_version}` : "No rule matched"),
    isCurrent ? h("pre", {}, source.text) : source && h("p", { class: "dim" }, "The rules have changed since."),
  ];
}

export function calls(main) {
  const [drawing, list, side] = [h("div"), h("section"), h("section")];
  const form = h(
    "form",
    { change: () => refresh(), submit: (event) => (event.preventDefault(), refresh()) },
    field("Agent", h("input", { name: "agent", size: 14 })),
    field("Capability", h("input", { name: "capability", size: 14 })),
    field("Verdict", choice("decision", { "": "any", allow: "allowed", refuse: "refused", would_refuse: "monitored" })),
    field("Since", h("input", { name: "since", value: "1h", size: 16, title: "15m, 7d or 2026-12-01T09:30Z" })),
    field("Until", h("input", { name: "until", placeholder: "now (live)", size: 16 })),
    h("button", { class: "primary" }, "Search"),
    h("span", { class: "grow" }),
    button("Export CSV", () => download("csv")),
    button("Export JSON Lines", () => download("jsonl")),
  );
  const query = () => Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  const open = async (call) => show(side, await details(call, () => show(side)));
  const drawList = onChange((records) => show(list, table(COLUMNS, records.toReversed(), { open, empty: "No call fits." })));

  async function download(format) {
    const answer = await send(`audit?${new URLSearchParams({ ...query(), format, limit: EXPORTED })}`);
    const href = URL.createObjectURL(await answer.blob());
    h("a", { href, download: `audit.${format}` }).click();
    URL.revokeObjectURL(href);
  }

  async function refresh() {
    const asked = query();
    const [{ records }, { bars }] = await Promise.all([get("audit", asked), get("audit/chart", asked)]);
    if (JSON.stringify(asked) !== JSON.stringify(query())) return;
    show(drawing, chart(bars));
    drawList(records);
  }

  show(main, h("section", {}, form, drawing), h("div", { class: "split" }, list, side));
  return refresh;
}
