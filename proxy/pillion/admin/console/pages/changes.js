// Reviews a draft or a proposal, and lets a second operator publish it.
import { download, get, hasRole, post, resource } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { draft } from "../lib/draft.js";
import { pagedList } from "../lib/list.js";
import { announce, confirmed } from "../lib/overlays.js";
import { link, opening, route } from "../lib/route.js";
import { when } from "../lib/time.js";
import { block, button, card, code, count, decisive, facts, field, filters, loaded, notice, panel, part, row, split, tag } from "../lib/widgets.js";
import { draftBar } from "./drafting.js";

const standing = ({ state }) => tag(state, { open: "warn", published: "good" }[state]);
const nameOf = (edit) => `${edit.section}.${edit.name}`;
const COLUMNS = [
  ["Proposed", (each) => when(each.created), "time extra"],
  ["Change", (each) => [h("div", {}, h("strong", {}, each.author), each.team && ` (${each.team})`, " ", each.note), h("small", {}, each.edits.map(nameOf).join(", "))], "main"],
  ["State", standing, "short"],
];

function diffView(diff) {
  const line = (text) => h("span", { class: /^(\+\+\+|---|@@)/.test(text) ? "dim" : { "+": "added", "-": "removed" }[text[0]] }, `${text.replace(/\r$/, "")}\n`);
  return h("pre", { class: "diff", tabindex: 0, role: "group", "aria-label": "Diff" }, diff.trimEnd().split("\n").map(line));
}

function replayView({ calls, cannot_judge, changed }) {
  const summary = `Of the last ${count(calls, "call")}, ${changed.reduce((sum, each) => sum + each.times, 0)} would be decided differently`;
  const lines = changed.map((each) => h("li", {}, `${each.times}× ${each.agent}, ${each.call}: `, code(each.was), " → ", code(each.now)));
  return [h("p", {}, summary, cannot_judge ? `, and ${cannot_judge} cannot be judged from their records.` : "."), lines.length > 0 && h("ul", {}, lines)];
}

function reviewView(review, choices = () => null) {
  const conflict = (each) => notice("bad", `Someone else has changed ${nameOf(each)}. It is now:`, block(each.value ? JSON.stringify(each.value, null, 2) : "removed"), choices(each));
  const found = (tone) => (each) => notice(tone, `${each.place}: ${each.message}`);
  return [
    review.conflicts.map(conflict),
    part("Diff", review.diff ? diffView(review.diff) : "The rules already have these changes."),
    part("Checks", h("div", { class: "stack" }, review.problems.map(found("bad")), !review.problems.length && notice("good", `The rules load, and ${count(review.tests_passed, "rule test")} passed.`), review.warnings.map(found("warn")))),
    review.replay && part("Replay", replayView(review.replay)),
    review.read_only && notice("warn", `This cannot be published from the console: ${review.read_only}. Download the patch, and apply it where the files come from.`),
  ];
}

const isSound = (review) => !review.problems.length && !review.conflicts.length;
const patchButton = (review) => review.diff && button("Download the patch", () => download(new Blob([review.diff]), "rules.patch"), { class: review.read_only && "primary" });

export function changes(status) {
  const list = pagedList({ path: "authoring/proposals", name: "proposals", noun: "proposal", key: (each) => each.id, order: (each) => each.created, live: true, empty: "No change has been proposed." });
  const [own, open] = [resource((body) => post("authoring/preview", body)), resource((id) => get(`authoring/proposals/${encodeURIComponent(id)}`))];
  // A review loads the rules and replays calls, so it is repeated only when something that it rests on has changed.
  const asked = new Map();
  const loadOnce = (source, question, ...basis) => (asked.get(source) === JSON.stringify([question, basis]) && !source.error) || (asked.set(source, JSON.stringify([question, basis])), source.load(question));
  const previewDraft = () => draft.edits().length && loadOnce(own, draft.body(), status.overview.version, draft.review?.digest);

  function ownView(review) {
    const others = (edit) => draft.edits().filter((each) => nameOf(each) !== nameOf(edit));
    const settle = (edits) => () => (draft.replace(edits), previewDraft());
    const mine = (edit) => ({ ...draft.edits().find((each) => nameOf(each) === nameOf(edit)), was: edit.digest });
    const choices = (edit) => row(button("Keep mine", settle([...others(edit), mine(edit)])), button("Keep theirs", settle(others(edit))));
    async function propose(event) {
      const { id } = await post("authoring/proposals", { ...draft.body(), note: event.target.form.note.value });
      draft.replace([]);
      location.hash = link("changes", id);
    }
    const proposing = !review.read_only && decisive("Propose", review.digest, propose, { class: "primary", disabled: !isSound(review) || !review.diff });
    const actions = row(proposing, patchButton(review), button("Discard", settle([]), { class: "danger" }));
    return [reviewView(review, choices), h("form", { class: "decision", onsubmit: (event) => event.preventDefault() }, field("Note, for the operator who publishes it", h("input", { name: "note", maxlength: 1000 })), actions)];
  }

  function details(proposal) {
    const { id, review, is_own: isOwn } = proposal;
    async function act(action, body) {
      await post(`authoring/proposals/${id}/${action}`, body).finally(() => Promise.all([open.load(id), status.refresh()]));
      announce(action === "publish" ? "It is published." : "It is withdrawn.");
    }
    async function reopen() {
      if (!status.isOfATeam()) sessionStorage.setItem("pillion-team", proposal.team);
      await draft.load();
      if (draft.edits().length && !(await confirmed("Replace your draft?", () => h("p", {}, "Undo brings it back."), "Replace"))) return;
      draft.replace(proposal.edits);
      location.hash = link("changes");
    }
    const mayPublish = review && hasRole("publisher") && !isOwn && !review.read_only;
    return [
      facts([["Proposed by", proposal.author], ["At", when(proposal.created)], ["Team", proposal.team || null], ["Note", proposal.note || null], [`${proposal.state === "published" ? "Published" : "Withdrawn"} by`, proposal.decided_by]]),
      review ? reviewView(review) : proposal.diff && part("Diff", diffView(proposal.diff)),
      review && isOwn && notice("plain", "Another operator, with the role publisher, must publish it."),
      row(
        mayPublish && decisive("Publish", review.digest, () => act("publish", { digest: review.digest }), { class: "primary", disabled: !isSound(review) || status.isDown }),
        review && (isOwn || hasRole("publisher")) && decisive("Withdraw", id, () => act("withdraw", {}), { class: "danger" }),
        review && patchButton(review),
        hasRole("editor") && proposal.state !== "published" && button("Open as my draft", reopen),
      ),
    ];
  }

  return {
    async load({ id, query } = route()) {
      await Promise.all([list.load(query), hasRole("editor") && draft.load()]);
      await Promise.all([hasRole("editor") && previewDraft(), id && loadOnce(open, id, status.overview.version, list.data?.proposals.map((each) => each.state))]);
    },
    view() {
      const mine = hasRole("editor") && draft.edits().length > 0 && !route().id && card("Your draft", loaded(own, ownView));
      const detail = route().id && panel(["Proposal ", open.data && standing(open.data)], loaded(open, details));
      return [hasRole("editor") && draftBar(status), split([mine, filters({ q: "An author, a note or an entry" }), list.view(COLUMNS, (each) => opening(each.id))], detail)];
    },
  };
}
