"""Reads the rules from their source, checks them team by team, and keeps the last that were good."""
