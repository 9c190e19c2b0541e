"""One ledger of tasks behind the retry guard and approval: a write is sent at most once."""
