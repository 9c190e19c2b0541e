"""Who is calling. Tokens are compared by digest, so no comparison can leak one by its timing."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

from pillion.core.caller import NO_ASSERTIONS, Credentials, Principal
from pillion.core.refusal import Code, Refusal
from pillion.identity.assertions import with_assertions
from pillion.identity.jwts import Jwts, as_claimed
from pillion.identity.key_sets import KeySets
from pillion.policy.addresses import literal_address
from pillion.policy.issuers import Claims
from pillion.policy.policy import Policy
from pillion.policy.rules import Agent, Operator, TokenHolder, token_digest
from pillion.policy.secrets import Secrets

H = TypeVar("H", bound=TokenHolder)


class Identities:
    def __init__(self, policy: Policy, secrets: Secrets, key_sets: KeySets) -> None:
        self._policy = policy
        self.jwts = Jwts(policy, secrets, key_sets) if policy.issuers else None
        self._holders: dict[str, TokenHolder | None] = {}  # None where a rotation has given two the same token
        for holder in (*policy.agents.values(), *policy.operators.values()):
            if digest := holder.digest_in(secrets):
                self._holders[digest] = None if digest in self._holders else holder

    def has_an_agent_for(self, token: str) -> bool:
        """Reports whether a token is meant for one of these agents. A JWT may still turn out to be invalid."""
        if (digest := token_digest(token)) in self._holders:
            return isinstance(self._holders[digest], Agent)
        return bool(self.jwts and self.jwts.claims_to_be_one_of(token, self._policy.agents))

    async def prepare(self, caller: Credentials | Principal) -> None:
        """Fetches the key that a JWT needs, so that nothing after this has to wait."""
        if self.jwts and isinstance(caller, Credentials):
            for token in filter(None, (caller.token, caller.assertions.user_token)):
                await self.jwts.prepare(token)

    async def refresh(self) -> None:
        if self.jwts:
            await self.jwts.refresh()

    def agent(self, caller: Credentials | Principal) -> Agent:
        return self.authenticate(caller)[0]

    def identify(self, caller: Credentials | Principal) -> tuple[Agent, Principal]:
        """Finds the agent, and the conversation and the end user that it names."""
        agent, principal = self.authenticate(caller)
        return agent, self.with_assertions(caller, agent, principal)

    def with_assertions(self, caller: Credentials | Principal, agent: Agent, principal: Principal) -> Principal:
        if isinstance(caller, Principal):
            return caller
        return (
            principal
            if caller.assertions == NO_ASSERTIONS
            else with_assertions(principal, agent, caller.assertions, self.jwts)
        )

    def authenticate(self, caller: Credentials | Principal) -> tuple[Agent, Principal]:
        agents, default = self._policy.agents, self._policy.config.default_agent
        if isinstance(caller, Principal):
            agent, claims = agents.get(caller.agent), caller.claims
            agent = agent and (as_claimed(agent, claims) if claims else agent)
        elif caller.token is not None:
            agent, claims = self._bearer(caller.token, agents)
            agent = agent if agent and caller.name in (None, agent.name) else None
        elif caller.on_loopback and default and default in agents and caller.name in (None, default):
            agent, claims = agents[default], None
        else:
            raise Refusal(
                Code.UNKNOWN_AGENT,
                "No credentials were given. Use HTTP_PROXY=http://AGENT:TOKEN@host:port, "
                "or Authorization: Bearer TOKEN on a direct route.",
            )
        if not agent:
            why = self.jwts and isinstance(caller, Credentials) and self.jwts.why_nobodys(caller.token or "")
            advice = why or "Check the agent's name and token."
            raise Refusal(Code.UNKNOWN_AGENT, f"These credentials belong to no agent. {advice}")
        if agent.allowed_sources and isinstance(caller, Credentials) and not may_call_from(agent, caller.source):
            raise Refusal(Code.UNKNOWN_AGENT, f"{agent.name} may not call from {caller.source} (allowed_sources).")
        return agent, Principal(agent.name, claims)

    async def operator(self, caller: Credentials) -> Operator | None:
        await self.prepare(caller)
        with suppress(Refusal):
            operator, _ = self._bearer(caller.token or "", self._policy.operators)
            return operator if operator and may_call_from(operator, caller.source) else None
        return None

    def may_be_an_agent(self, name: str) -> bool:
        """Reports whether a name could be an agent's. In a fleet, another sidecar's rules may know it."""
        is_a_name = len(name) <= 128 and name.isprintable()  # PostgreSQL would take no record that holds a NUL
        return name in self._policy.all_agents or bool(self._policy.config.shared.redis and is_a_name)

    def is_pillions(self, token: str) -> bool:
        return token_digest(token) in self._holders or bool(self.jwts and self.jwts.issuer_of(token))

    def _bearer(self, token: str, holders: Mapping[str, H]) -> tuple[H | None, Claims | None]:
        if known := self._holders.get(token_digest(token)):
            return (holder if (holder := holders.get(known.name)) is known else None), None
        return self.jwts.holder(token, holders) if self.jwts else (None, None)


def may_call_from(holder: TokenHolder, source: str) -> bool:
    address = literal_address(source.removeprefix("::ffff:"))
    return not holder.allowed_sources or any(address and address in each for each in holder.allowed_sources)
