// An editor's draft: edits to named entries of the rules, with undo. It is kept in this browser until it is proposed.
import { get, post, session } from "./api.js";
import { redraw } from "./dom.js";

const CHECK_AFTER_MS = 350;
const keyOf = (section, name) => `${section}.${name}`;
const storage = () => `pillion-draft ${session.get().name} ${draft.team()}`;
const isSame = (one, other) => JSON.stringify(one ?? null) === JSON.stringify(other ?? null);

let [published, edits, past, future] = [null, {}, [], []];
let [lastCause, timer, openedAs] = [null, null, null];

function become(next) {
  edits = next;
  localStorage.setItem(storage(), JSON.stringify(edits));
  clearTimeout(timer);
  timer = setTimeout(check, CHECK_AFTER_MS);
  draft.isChecked = false;
  redraw();
}

async function check() {
  const asked = edits;
  const failed = (error) => ({ problems: [{ message: error.message }], warnings: [], conflicts: [] });
  const review = draft.edits().length ? await post("authoring/preview", { ...draft.body(), replay: false }).catch(failed) : null;
  if (asked === edits) Object.assign(draft, { review, isChecked: true }), redraw();
}

function travel(from, to) {
  if (from.length) (lastCause = null), to.push(edits), become(from.pop());
}

export const draft = {
  review: null,
  isChecked: true,
  error: null,
  team: () => session.get().team ?? sessionStorage.getItem("pillion-team") ?? "",
  isLoaded: () => Boolean(published),
  edits: () => Object.values(edits),
  body: () => ({ team: draft.team(), edits: draft.edits() }),
  isNew: (section, name) => !published?.[keyOf(section, name)],
  get: (section, name) => (edits[keyOf(section, name)] ?? published?.[keyOf(section, name)])?.value ?? undefined,
  all(section) {
    const entries = Object.values({ ...published, ...edits }).filter((each) => each.section === section && each.value);
    return Object.fromEntries(entries.map((each) => [each.name, each.value]));
  },

  async load() {
    if (openedAs !== (openedAs = storage())) {
      [published, past, future, draft.review] = [null, [], [], null];
      become(JSON.parse(localStorage.getItem(openedAs)) ?? {});
    }
    try {
      const [asked, { entries }] = [openedAs, await get("authoring/entries", { team: draft.team() })];
      const fresh = Object.fromEntries(entries.map((each) => [keyOf(each.section, each.name), each]));
      if (asked === openedAs && !isSame(published, (published = fresh))) become({ ...edits });
      draft.error = null;
    } catch (error) {
      draft.error = error;
    }
    redraw();
  },

  // Takes [section, name, value] for each entry, as one step to undo. Steps with the same `cause` in a row are one.
  change(changes, cause = null) {
    const next = { ...edits };
    for (const [section, name, value = null] of changes) {
      const [key, known] = [keyOf(section, name), published[keyOf(section, name)]];
      if (isSame(value, known?.value)) delete next[key];
      else next[key] = { section, name, value, was: key in edits ? edits[key].was : (known?.digest ?? null) };
    }
    draft.replace(Object.values(next), cause);
  },
  replace(list, cause = null) {
    if (!cause || cause !== lastCause) past.push(edits);
    [lastCause, future] = [cause, []];
    become(Object.fromEntries(list.map((each) => [keyOf(each.section, each.name), each])));
  },
  undo: () => travel(past, future),
  redo: () => travel(future, past),
  canUndo: () => past.length > 0,
  canRedo: () => future.length > 0,

  // The problems at a place in the rules, such as flows.help.nodes.pick.
  problemsAt(...path) {
    const starts = [" ", ".", "["].map((end) => path.join(".") + end).concat(path.length === 2 ? [`${path[1]} `] : []);
    return (draft.review?.problems ?? []).map((each) => each.message).filter((text) => starts.some((start) => text.startsWith(start)));
  },
};

export function freshName(wanted, taken) {
  const base = wanted.replace(/[^\p{L}\p{N}_.-]+/gu, "_");
  for (let number = 1; ; number++) {
    const name = number > 1 ? `${base}_${number}` : base;
    if (!Object.hasOwn(taken, name)) return name;
  }
}
