"""What Pillion remembers of a conversation: its labels, the user's words, and where values came from."""
