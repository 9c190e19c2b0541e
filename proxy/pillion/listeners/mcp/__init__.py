"""MCP: an agent's messages to other servers, through the proxy; and Pillion's own server, at /mcp."""
