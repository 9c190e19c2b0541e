"""Pillion: a sidecar proxy that guards every call an AI agent makes."""
