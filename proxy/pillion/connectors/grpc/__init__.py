"""Unary gRPC methods, with JSON for their messages."""
