"""The built-in nodes."""

from pillion.flows.node import Node
from pillion.flows.nodes.gather import Gather
from pillion.flows.nodes.plain import Call, Condition, Map, Template
from pillion.flows.nodes.thinking import Chat
from pillion.flows.nodes.tools import React, ToolCall

BUILT_IN: tuple[type[Node], ...] = (Call, Chat, Condition, Map, Template, ToolCall, React, Gather)
