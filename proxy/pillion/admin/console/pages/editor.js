// The flow editor: a palette, a canvas, and the form of whatever is selected. All that a drag does, a key does too.
import { get, resource } from "../lib/api.js";
import { h, redraw, svg } from "../lib/dom.js";
import { draft } from "../lib/draft.js";
import { drag } from "../lib/drag.js";
import { group, titled } from "../lib/forms.js";
import { graph, places } from "../lib/graph.js";
import { table } from "../lib/list.js";
import { announce } from "../lib/overlays.js";
import { link, route } from "../lib/route.js";
import { a, button, card, choice, dim, field, loaded, row } from "../lib/widgets.js";
import { allAssets } from "./assets.js";
import { askForAName, callable, cause, draftBar, isFree, problems, whoMayCall } from "./drafting.js";
import { branchesOf, connected, nextOf, withNewNode, withNode, withNodeRenamed, withoutNode } from "./flow-edits.js";
import { flowForm, placeholders, settingsForm } from "./flow-forms.js";
import { draftRun } from "./flow-run.js";
import { stateOfNode, tookBranch } from "./run.js";

const GROUPS = ["conversation", "knowledge", "calling", "data", "control", "output", "custom"];
const ARROWS = { ArrowLeft: [-16, 0], ArrowRight: [16, 0], ArrowUp: [0, -16], ArrowDown: [0, 16] };

function editing(name) {
  const trial = draftRun(name);
  let [selected, placed] = [null, new Map()]; // where nodes stand is not part of the rules
  const select = (node) => ((selected = node), redraw());
  const flow = () => ({ nodes: {}, ...draft.get("flows", name) });
  const set = (next) => draft.change([["flows", name, next]], cause());
  const outline = (types) => Object.entries(flow().nodes).map(([each, node]) => ({ name: each, type: node.type, next: nextOf(node, types), at: placed.get(each) }));
  const nodeUnder = (element) => element?.closest("[data-node]")?.dataset.node;

  function place(node, { x, y }, types) {
    placed = places(outline(types)).set(node, { x: Math.max(0, x), y: Math.max(0, y) });
    redraw();
  }

  function add(type, after, types) {
    const [grown, added] = withNewNode(flow(), type, after, types);
    [selected, placed] = [added, after ? new Map() : placed];
    set(grown);
    announce(`${added} was added${after ? ` after ${after}` : ""}.`);
    return added;
  }

  function remove(node, types) {
    selected = null;
    set(withoutNode(flow(), node, types));
    document.querySelector(".editor .canvas").focus();
  }

  function palette({ types }) {
    const drop = (type) => (element, { clientX, clientY }) => {
      if (!element?.closest(".canvas")) return;
      const [after, { left, top }] = [nodeUnder(element), element.closest(".canvas").firstChild.getBoundingClientRect()];
      const added = add(type, after, types);
      if (!after) place(added, { x: clientX - left - 84, y: clientY - top - 26 }, types);
    };
    const item = (type) => button(type, () => add(type, selected, types), { title: types[type].description, key: type, onpointerdown: (event) => drag(event, { label: type, drop: drop(type) }) });
    const byGroup = Map.groupBy(Object.keys(types), (type) => types[type].group);
    return h("section", { class: "card palette", "aria-label": "Palette" }, GROUPS.filter((each) => byGroup.has(each)).map((each) => group(titled(each), byGroup.get(each).map(item))));
  }

  function canvas({ types }) {
    function decorate({ name: node }, { width, height }) {
      const [faults, at] = [draft.problemsAt("flows", name, "nodes", node), places(outline(types)).get(node)];
      const own = branchesOf(flow().nodes[node], types);
      function port(branch, index, all) {
        const drop = (element) => nodeUnder(element) && nodeUnder(element) !== node && set(connected(flow(), node, branch, nodeUnder(element), types));
        const onpointerdown = (event) => (event.stopPropagation(), drag(event, { label: branch, drop }));
        return svg("circle", { class: branch === "error" ? "port error" : "port", "data-branch": branch, key: branch, cx: (width * (index + 1)) / (all.length + 1), cy: height, r: 7, onpointerdown }, svg("title", {}, branch));
      }
      function onkeydown(event) {
        const step = ARROWS[event.key];
        if (step) place(node, { x: at.x + step[0], y: at.y + step[1] }, types);
        else if (["Delete", "Backspace"].includes(event.key)) remove(node, types);
        else if (["Enter", " "].includes(event.key)) select(node), document.querySelector(".inspector input").focus();
        else return;
        event.preventDefault();
      }
      const mark = faults.length > 0 && svg("g", { class: "fault", key: "fault" }, svg("title", {}, faults.join("\n")), svg("circle", { cx: width - 2, cy: 2, r: 10 }), svg("text", { x: width - 2, y: 7 }, "!"));
      return {
        state: `${faults.length ? "failed" : stateOfNode(trial.run, node)} ${node === selected ? "selected" : ""}`,
        extra: [(own.length ? [...own, "error"] : []).map(port), mark],
        "data-node": node,
        role: "button",
        tabindex: 0,
        "aria-label": `${node}, a ${flow().nodes[node].type} node${faults.length ? ", with a problem" : ""}`,
        onclick: (event) => (event.stopPropagation(), select(node)),
        onpointerdown: (event) => drag(event, { move: (dx, dy) => place(node, { x: at.x + dx, y: at.y + dy }, types) }),
        onkeydown,
      };
    }
    const bar = row(
      h("strong", { class: "grow" }, name),
      button("Tidy", () => ((placed = new Map()), redraw()), { class: "quiet" }),
      button("Flow settings", () => select(null), { class: "quiet" }),
      h("a", { class: "button quiet", href: link("editor") }, "Close"),
    );
    const hint = "Drag a node here, or onto the node that it follows. Drag from a dot to connect that branch.";
    return card(null, bar, graph("Canvas", outline(types), { decorate, isTaken: tookBranch(trial.run), least: [480, 360], onclick: () => select(null) }), h("small", {}, hint));
  }

  function nodeForm(node, material) {
    const [{ types }, written] = [material, flow().nodes[node]];
    function rename({ target }, to = target.value.trim()) {
      if (!isFree(to, flow().nodes)) return (target.value = node);
      [selected, placed] = [to, placed.has(node) ? placed.set(to, placed.get(node)) : placed];
      set(withNodeRenamed(flow(), node, to, types));
    }
    const targets = { "": "the end", ...Object.fromEntries(Object.keys(flow().nodes).filter((each) => each !== node).map((each) => [each, each])) };
    const [next, own] = [nextOf(written, types), branchesOf(written, types)];
    const branch = (each) => field(`On ${each}, go to`, choice(targets, { value: next[each] ?? "", onchange: ({ target }) => set(connected(flow(), node, each, target.value, types)) }));
    return [
      field("Node's name", h("input", { value: node, onchange: rename }), types[written.type]?.description),
      problems(draft.problemsAt("flows", name, "nodes", node)),
      h("div", { class: "form", key: written.type }, settingsForm(written, (changed) => set(withNode(flow(), node, changed)), material)),
      own.length > 0 && group("Branches", [...new Set([...own, "error", ...Object.keys(next)])].map(branch)),
      placeholders(flow(), node, material),
      h("div", { key: "remove" }, button("Remove the node", () => remove(node, types), { class: "danger" })),
    ];
  }

  function ownForm(material) {
    const ofNodes = Object.keys(flow().nodes).flatMap((node) => draft.problemsAt("flows", name, "nodes", node));
    const removeFlow = () => (draft.change([["flows", name]]), (location.hash = link("editor")));
    return [
      problems(draft.problemsAt("flows", name).filter((text) => !ofNodes.includes(text))),
      flowForm(flow(), set, material),
      whoMayCall("flows", name),
      h("div", { key: "remove" }, button("Remove the flow", removeFlow, { class: "danger" })),
    ];
  }

  function view(material) {
    if (!draft.get("flows", name)) return card(null, h("p", { class: "empty" }, "There is no such flow. ", a(link("editor"), "See the others")));
    const isNode = Object.hasOwn(flow().nodes, selected);
    const inspector = h("section", { class: "card form inspector", "aria-label": "Settings", key: isNode }, h("h2", {}, isNode ? flow().nodes[selected].type : "Flow settings"), isNode ? nodeForm(selected, material) : ownForm(material));
    return h("div", { class: "editor" }, palette(material), h("div", { class: "stack" }, canvas(material), trial.view(flow())), inspector);
  }
  return { name, view };
}

function chooser() {
  async function create() {
    const name = await askForAName("New flow", callable());
    if (name) draft.change([["flows", name, { roles: [], nodes: {} }]]), (location.hash = link("editor", name));
  }
  const flows = Object.entries(draft.all("flows")).map(([name, flow]) => ({ ...flow, name }));
  const columns = [["Flow", (flow) => h("strong", {}, flow.name), "name"], ["Description", (flow) => flow.description ?? dim("none"), "main"]];
  const list = flows.length ? table(columns, flows, { key: (flow) => flow.name, href: (flow) => link("editor", flow.name) }) : h("p", { class: "empty" }, "There is no flow yet.");
  return h("section", { class: "card list" }, h("div", { class: "bar end" }, button("New flow", create)), list);
}

export function editor(status) {
  const material = resource(async () => {
    const [{ nodes }, { assets }] = await Promise.all([material.data ? { nodes: material.data.types } : get("authoring/nodes"), allAssets()]);
    return { types: nodes, assets };
  });
  let open = null;
  return {
    load: () => Promise.all([draft.load(), material.load()]),
    view() {
      if (route().id !== open?.name) open = route().id ? editing(route().id) : null;
      return [draftBar(status), loaded({ ...material, data: draft.isLoaded() && material.data }, (data) => (open ? open.view(data) : chooser()))];
    },
  };
}
