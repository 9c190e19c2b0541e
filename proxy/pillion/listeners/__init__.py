"""Each door turns a wire format into a `Call`, and an `Answer` or a `Refusal` back into that format."""
