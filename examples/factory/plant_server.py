"""Stands in for the plant's own MCP server."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("plant")


@server.tool()
def line_status(line: int) -> str:
    """Whether a production line is running now."""
    return f"Line {line} is running{' at reduced speed' * (line == 3)}."


server.run()
