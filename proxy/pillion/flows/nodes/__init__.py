"""The built-in nodes, in the groups that the console's palette shows."""

from pillion.flows.node import Node
from pillion.flows.nodes import calling, control, conversation, data, gather, knowledge, output, people, tools

GROUPS: dict[str, tuple[type[Node], ...]] = {
    "conversation": (
        conversation.Chat,
        conversation.Classify,
        conversation.Extract,
        conversation.Rewrite,
        conversation.Summarise,
        conversation.Remember,
    ),
    "knowledge": (knowledge.Search, knowledge.Rerank, knowledge.Answer),
    "calling": (calling.CallNode, tools.ToolCall, tools.React, gather.Gather, calling.TextToSql, calling.FlowNode),
    "data": (data.Template, data.ExpressionNode, data.Filter, data.Sort, data.Group, data.Join, data.Parse),
    "control": (
        control.ConditionNode,
        control.Switch,
        control.Map,
        control.Parallel,
        control.LoopNode,
        people.AskPerson,
        control.Fail,
    ),
    "output": (output.Markdown, output.Table, output.Chart, output.Csv),
}
BUILT_IN = tuple(node for group in GROUPS.values() for node in group)
