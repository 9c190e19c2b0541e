// What every page that edits the draft shares: its bar, new agents, and who may call an entry.
import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { draft } from "../lib/draft.js";
import { group, listOf, tick } from "../lib/forms.js";
import { confirmed, report } from "../lib/overlays.js";
import { link } from "../lib/route.js";
import { block, button, choice, count, dim, field, notice, tag } from "../lib/widgets.js";

const NAME = /^[\p{L}\p{N}_][\p{L}\p{N}_.-]{0,127}$/u;

export const callable = () => ({ ...draft.all("capabilities"), ...draft.all("flows") });
export const problems = (texts) => texts.map((text) => notice("bad", text));
// Typing in one control is one step to undo.
export const cause = () => (document.activeElement.matches("textarea, input:not([type=checkbox])") ? document.activeElement : null);

export function isFree(name, taken) {
  const fault = !NAME.test(name) ? "A name has only letters, digits, dots, dashes and underscores." : Object.hasOwn(taken, name) && `The name ${name} is taken.`;
  return !fault || (report(fault), false);
}

export async function askForAName(title, taken) {
  let name = "";
  const input = () => field("Name", h("input", { autofocus: true, oninput: ({ target }) => (name = target.value.trim()) }));
  return (await confirmed(title, input, "Create")) && isFree(name, taken) ? name : null;
}

export async function newAgent() {
  const name = await askForAName("New agent", draft.all("agents"));
  if (!name) return;
  const { token, token_sha256 } = await post("authoring/token", {});
  const told = () => [h("p", {}, "Give this token to the agent. It is shown only now, and works once the draft is published."), block(token)];
  if (await confirmed(`The token of ${name}`, told, "I have copied it")) draft.change([["agents", name, { token_sha256 }]]);
}

// An agent without roles has one of its own, agent:NAME. The console grants through that role only.
const ownRole = (name) => `agent:${name}`;
const rolesOf = (name, agent = draft.get("agents", name)) => (listOf(agent.roles).length || agent.jwt ? listOf(agent.roles) : [ownRole(name)]);
const rolesShared = (name, entry) => listOf(entry.roles).filter((role) => rolesOf(name).includes(role));

export function granting(name, section, entryName, entry) {
  const withOwnRole = rolesOf(name).includes(ownRole(name)) ? [] : [["agents", name, { ...draft.get("agents", name), roles: [...rolesOf(name), ownRole(name)] }]];
  return [...withOwnRole, [section, entryName, { ...entry, roles: [...listOf(entry.roles), ownRole(name)] }]];
}
export const revoked = (name, entry) => ({ ...entry, roles: listOf(entry.roles).filter((role) => role !== ownRole(name)) });

export function agentTicks(label, entries, onchange) {
  function one(name) {
    const through = entries.flatMap((entry) => rolesShared(name, entry));
    const shared = through.find((role) => role !== ownRole(name));
    return tick([name, shared && dim(` through the role ${shared}`)], through.length > 0, (isOn) => onchange(name, isOn), { disabled: Boolean(shared) });
  }
  return group(label, h("div", { class: "ticks" }, Object.keys(draft.all("agents")).map(one)), h("div", {}, button("New agent", newAgent, { class: "quiet" })));
}

export function whoMayCall(section, entryName) {
  const entry = draft.get(section, entryName);
  return agentTicks("Who may call it", [entry], (name, isOn) => draft.change(isOn ? granting(name, section, entryName, entry) : [[section, entryName, revoked(name, entry)]]));
}

export function draftBar(status) {
  const [edits, found, teams] = [draft.edits(), draft.review?.problems.length + draft.review?.conflicts.length, status.overview.teams ?? []];
  const onchange = ({ target }) => (sessionStorage.setItem("pillion-team", target.value), status.refresh());
  const owners = { "": "Central rules", ...Object.fromEntries(teams.map((each) => [each, `Team ${each}`])) };
  const verdict = !draft.isChecked ? tag("checking") : found ? tag(count(found, "problem"), "bad") : tag("passes its checks", "good");
  return [
    h(
      "div",
      { class: "row draft", key: "draft", role: "group", "aria-label": "Your draft" },
      teams.length > 0 && !status.isOfATeam() && choice(owners, { "aria-label": "Whose rules", value: draft.team(), onchange }),
      h("span", { class: "grow" }, edits.length ? [`Your draft has ${count(edits.length, "change")} `, verdict] : dim("Your draft is empty. Nothing that you change takes effect until it is published.")),
      button("Undo", draft.undo, { disabled: !draft.canUndo() }),
      button("Redo", draft.redo, { disabled: !draft.canRedo() }),
      edits.length > 0 && h("a", { class: "button primary", href: link("changes") }, "Review"),
    ),
    draft.error && notice("bad", draft.error.message),
  ];
}
