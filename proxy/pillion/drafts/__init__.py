"""Rule files that Pillion drafts, for a person to read and amend."""
