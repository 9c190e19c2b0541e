"""HTTP requests and responses, WebSockets and tunnels."""
