"""MCP servers: those that an agent calls through the proxy, and those that Pillion holds as connectors."""
