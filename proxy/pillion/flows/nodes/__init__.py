"""The built-in nodes."""

from pillion.flows.node import Node
from pillion.flows.nodes.gather import Gather
from pillion.flows.nodes.models import Chat
from pillion.flows.nodes.plain import CallNode, ConditionNode, Map, Template
from pillion.flows.nodes.tools import React, ToolCall

BUILT_IN: tuple[type[Node], ...] = (CallNode, Chat, ConditionNode, Map, Template, ToolCall, React, Gather)
