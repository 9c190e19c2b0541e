"""The record of every call: masked, hash-chained, signed at checkpoints, and exported."""
