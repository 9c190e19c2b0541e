// The forms for a flow and for its nodes. A node's form comes from its schema, with the draft's names to choose from.
import { h } from "../lib/dom.js";
import { draft } from "../lib/draft.js";
import { fieldsOf, listOf, withKey } from "../lib/forms.js";
import { choice, field } from "../lib/widgets.js";
import { isOn } from "./assets.js";

const RARE = ["model", "system", "max_output", "temperature", "history", "reflect", "source_timeout", "max_items"];
export const QUESTION = { question: { type: "string", description: "What the user asked, in their own words." } };

const assetOf = (name, assets) => assets.find((asset) => isOn(asset, name, draft.get("capabilities", name) ?? {}));
const served = (assets, isWanted) => Object.keys(draft.all("capabilities")).filter((name) => assetOf(name, assets) && isWanted(assetOf(name, assets)));
const models = (assets) => served(assets, (asset) => asset.kind === "model");
const tools = (assets) => served(assets, (asset) => asset.kind !== "model");
export const parametersIn = (params) => (params?.type === "object" ? params.properties : params) ?? {};

function parametersOf({ capability, flow }, assets) {
  if (flow) return parametersIn(draft.get("flows", flow)?.params ?? QUESTION);
  const rule = draft.get("capabilities", capability) ?? {};
  return { ...assetOf(capability, assets)?.parameters.properties, ...parametersIn(rule.params), ...(rule.sql && { sql: {} }), ...(rule.publish && { subject: {}, message: {} }) };
}

export function settingsForm(node, set, material) {
  const { types, assets } = material;
  const schema = types[node.type?.toLowerCase()]?.schema;
  function refine(key, own, given) {
    const options = { model: models, capability: tools, tools, flow: () => Object.keys(draft.all("flows")) }[key]?.(assets);
    if (options) return own.type === "array" ? { type: "array", items: { enum: options } } : { enum: options };
    if (key !== "args") return null;
    // An argument may be a placeholder, whatever its type.
    const properties = Object.entries(parametersOf(given, assets)).map(([name, each]) => [name, { label: name, description: each.description }]);
    return { ...own, label: "Arguments", properties: Object.fromEntries(properties) };
  }
  function inner(value, put) {
    const options = Object.keys(types).filter((type) => type !== "ask_person").map((type) => [type, type]);
    const onchange = ({ target }) => put({ type: target.value });
    return [field("Type", choice({ "": "Choose…", ...Object.fromEntries(options) }, { value: value.type ?? "", onchange })), settingsForm(value, put, material)];
  }
  return schema && fieldsOf(schema, node, set, { root: schema, refine, node: inner, isRare: (key) => RARE.includes(key), suggestions: "placeholders" });
}

export function placeholders(flow, but, { types }) {
  const ofNode = ([name, node]) => [`nodes.${name}`, ...listOf(types[node.type]?.gives).map((key) => `nodes.${name}.${key}`)];
  const paths = [...Object.keys(parametersIn(flow.params ?? QUESTION)).map((name) => `args.${name}`), ...Object.entries(flow.nodes).filter(([name]) => name !== but).flatMap(ofNode)];
  return h("datalist", { id: "placeholders" }, paths.map((path) => h("option", { value: `{{ ${path} }}`, key: path })));
}

export function flowForm(flow, set, { assets }) {
  const used = Object.keys({ ...draft.all("capabilities"), ...draft.all("flows") }).filter((name) => JSON.stringify(flow.nodes).includes(JSON.stringify(name)));
  const properties = {
    description: { type: "string", description: "An agent's model chooses the flow by this." },
    model: { enum: models(assets), unset: "none" },
    params: { type: "object", additionalProperties: true, label: "Parameters" },
    grants: { type: "array", items: { enum: used }, description: "The flow may call these although its agent may not." },
  };
  const put = (next) => set(flow.params || JSON.stringify(next.params) !== JSON.stringify(QUESTION) ? next : withKey(next, "params"));
  return fieldsOf({ properties }, { params: QUESTION, ...flow }, put, { isRare: (key) => key === "grants" });
}
