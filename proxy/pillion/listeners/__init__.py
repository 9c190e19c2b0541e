"""Each listener turns a wire format into a `Call`, and a `Result` or a `Refusal` back into that format."""
