// Errors, which stay until they are dismissed, and questions that must be answered first. Neither moves the page.

import { h, redraw } from "./dom.js";
import { button, decisive } from "./widgets.js";

const errors = new Set();
let [question, said] = [null, ""];

export const report = (error) => (errors.add(error.message ?? error), redraw());
export const announce = (text) => ((said = text), redraw());

// Resolves to whether the person agreed.
export function confirmed(title, content, verb, tone = "primary") {
  return new Promise((resolve) => {
    const answer = (agrees) => (document.querySelector("dialog")?.close(), (question = null), redraw(), resolve(agrees));
    question = { title, content, verb, tone, answer };
    redraw();
    document.querySelector("dialog").showModal();
  });
}

function dialog({ title, content, verb, tone, answer }) {
  const buttons = [button("Cancel", () => answer(false)), decisive(verb, title, () => answer(true), { class: tone })];
  const given = { "aria-labelledby": "question", oncancel: () => answer(false) };
  return h("dialog", given, h("h2", { id: "question" }, title), content(), h("div", { class: "row end" }, buttons));
}

export function overlays() {
  const dismiss = (text) => button("Dismiss", () => (errors.delete(text), redraw()));
  const toast = (text) => h("div", { class: "toast", role: "alert", key: text }, h("span", { class: "grow" }, text), dismiss(text));
  return [
    h("div", { class: "toasts", key: "toasts" }, [...errors].map(toast)),
    h("div", { class: "unseen", role: "status", key: "said" }, said),
    question && dialog(question),
  ];
}
