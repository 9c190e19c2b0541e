// How a call's outcome is shown, wherever a call is listed.

import { tag } from "./widgets.js";

export function verdict({ decision, code, status, notes = {} }) {
  if (notes.would_refuse) return tag(`monitor: ${notes.would_refuse}`, "warn");
  if (code === "approval_pending") return tag("held", "warn");
  if (decision !== "allow" || code) return tag(code ?? "refused", "bad");
  if (status >= 400 || notes.tool_error) return tag(`${notes.replayed ? "replay: " : ""}failed ${status}`, "bad");
  return notes.replayed ? tag(`replay of ${status}`) : tag(`allowed ${status ?? ""}`, "good");
}

export const target = ({ method, url }) => (url?.startsWith("pillion://") ? url.replace(/^pillion:\/\/invoke\//, "invoke ") : `${method} ${url}`);
