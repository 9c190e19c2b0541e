"""The two labels of a conversation that have a meaning of their own."""

UNTRUSTED = "untrusted"  # it has read text that an outsider could have written, so destinations are checked
PRIVATE = "private"  # it has read data that must not leave; `pillion check` looks for ways out
