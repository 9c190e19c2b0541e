// Changes to a flow as it is written. Each function returns a new flow.
import { freshName } from "../lib/draft.js";
import { renamed, withKey } from "../lib/forms.js";

export function branchesOf(node, types) {
  const type = types[node.type?.toLowerCase()] ?? { branches: ["done"] };
  return [...Object.keys(node[type.branches_from] ?? {}), ...type.branches];
}

export const nextOf = (node, types) => (typeof node.next === "string" ? Object.fromEntries(branchesOf(node, types).map((each) => [each, node.next])) : (node.next ?? {}));
export const withNode = (flow, name, node) => ({ ...flow, nodes: withKey(flow.nodes, name, node) });

function leadingTo(node, next, types) {
  const [branches, targets] = [branchesOf(node, types), Object.values(next)];
  const isPlain = branches.length === 1 && targets.length === 1 && branches[0] in next;
  return withKey(node, "next", isPlain ? targets[0] : targets.length ? next : undefined);
}

export const connected = (flow, name, branch, target, types) =>
  withNode(flow, name, leadingTo(flow.nodes[name], withKey(nextOf(flow.nodes[name], types), branch, target || undefined), types));

function redirected(flow, from, to, types) {
  const branches = Object.entries(flow.nodes).flatMap(([name, node]) => Object.entries(nextOf(node, types)).map(([branch, target]) => [name, branch, target]));
  return branches.filter(([, , target]) => target === from).reduce((each, [name, branch]) => connected(each, name, branch, to, types), flow);
}

export const withoutNode = (flow, name, types) => withNode(redirected(flow, name, null, types), name);

// The new node follows the first branch of `after` that leads nowhere yet.
export function withNewNode(flow, type, after, types) {
  const name = freshName(type, flow.nodes);
  const free = flow.nodes[after] && branchesOf(flow.nodes[after], types).find((each) => !nextOf(flow.nodes[after], types)[each]);
  const grown = withNode(flow, name, { type });
  return [free ? connected(grown, after, free, name, types) : grown, name];
}

export function withNodeRenamed(flow, from, to, types) {
  const reference = new RegExp(`\\bnodes\\.${from.replace(/\W/g, "\\$&")}(?![\\w-])`, "g");
  const nodes = JSON.parse(JSON.stringify(redirected(flow, from, to, types).nodes).replace(reference, `nodes.${to}`));
  return { ...flow, nodes: renamed(nodes, from, to) };
}
