"""Who is calling. Tokens are compared by digest, so no comparison can leak one by its timing."""

from pillion.call import Credentials, Vouched
from pillion.policy.policy import Policy
from pillion.policy.problems import InvalidFiles, Problem
from pillion.policy.rules import Agent, Operator, TokenHolder, token_digest
from pillion.policy.secrets import Secrets
from pillion.refusal import Code, Refusal


class Identities:
    def __init__(self, policy: Policy, secrets: Secrets) -> None:
        self._policy = policy
        self._holders: dict[str, TokenHolder] = {}
        for holder in (*policy.agents.values(), *policy.operators.values()):
            token = secrets.get(holder.secret) if holder.secret else None
            digest = token_digest(token) if token else holder.token_sha256
            if digest and (first := self._holders.setdefault(digest, holder)) is not holder:
                message = f"{holder.name} has the same token as {first.name}; give each its own"
                raise InvalidFiles(Problem(holder.place, message))

    def agent(self, caller: Credentials | Vouched) -> Agent:
        if isinstance(caller, Vouched):
            holder: TokenHolder | None = self._policy.agents.get(caller.agent)
        elif caller.token is not None:
            holder = self.holder_of(caller.token)
            holder = holder if holder and caller.name in (None, holder.name) else None
        elif caller.on_loopback and self._policy.config.default_agent:
            holder = self._policy.agents[self._policy.config.default_agent]
        else:
            raise Refusal(
                Code.UNKNOWN_AGENT,
                "No credentials were given. Use HTTP_PROXY=http://AGENT:TOKEN@host:port, "
                "or Authorization: Bearer TOKEN on a direct route.",
            )
        if not isinstance(holder, Agent):
            raise Refusal(Code.UNKNOWN_AGENT, "These credentials belong to no agent. Check the agent's name and token.")
        return holder

    def may_be_an_agent(self, name: str) -> bool:
        return name in self._policy.agents

    def operator(self, token: str) -> Operator | None:
        holder = self.holder_of(token)
        return holder if isinstance(holder, Operator) else None

    def holder_of(self, token: str) -> TokenHolder | None:
        return self._holders.get(token_digest(token))
