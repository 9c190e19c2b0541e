"""The stages that make tasks of calls: for the retry guard, for approval, and for async calls."""
