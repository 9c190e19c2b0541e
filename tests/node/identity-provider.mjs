// A certified OpenID provider on loopback. Its arguments are its port, the console's address, and a token's lifetime.
import Provider from "oidc-provider";

const [port, console_url, lifetime] = process.argv.slice(2);
const provider = new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "console", client_secret: "secret-of-console", redirect_uris: [console_url] }],
  claims: { email: ["email"] },
  conformIdTokenClaims: false,
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, email: id }) }),
  pkce: { required: () => true },
  ttl: { IdToken: Number(lifetime) },
});
provider.listen(Number(port), "127.0.0.1");
