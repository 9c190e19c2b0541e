"""Who is calling: by a token that the rules name, or by a JWT from an issuer that they trust."""
