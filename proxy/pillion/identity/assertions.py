"""Checks what an agent says about a call's conversation and end user."""

from pillion.core.caller import Assertions, ConversationId, EndUser, Principal
from pillion.core.refusal import Code, Refusal
from pillion.identity.jwts import Jwts
from pillion.policy.rules import Agent

MAX_ID = 256


def is_an_id(text: str) -> bool:
    return 0 < len(text) <= MAX_ID and text.isprintable() and " #" not in text  # which marks a masked id in audit


def with_assertions(principal: Principal, agent: Agent, said: Assertions, jwts: Jwts | None) -> Principal:
    """Adds the conversation and the end user to a principal, or raises if the agent may not name them."""
    for kind, value in ("conversation", said.conversation), ("conversation", said.run), ("user", said.user):
        if value is not None and kind not in agent.asserts:
            fix = f'Leave it out, or add "{kind}" to the agent\'s asserts'
            raise _refusal(f"{agent.name} may not set Pillion-{kind.title()}. {fix}")
        if value is not None and not is_an_id(value):
            raise _refusal(f'Give Pillion-{kind.title()} once, as 1 to {MAX_ID} printable characters without " #"')
    user = EndUser(said.user, {}) if said.user else None
    if said.user_token is not None:
        user = _vouched_for(said.user_token, agent, jwts)
        if said.user not in (None, user.id):
            raise _refusal("Pillion-User and Pillion-User-Token name different users")
    unnamed = ConversationId(said.run or "", user.id if user else "")
    return Principal(
        agent.name, principal.claims, user, ConversationId(said.conversation) if said.conversation else unnamed
    )


def _vouched_for(token: str, agent: Agent, jwts: Jwts | None) -> EndUser:
    if not (agent.user and jwts):
        raise _refusal(f"{agent.name} may not set Pillion-User-Token. Leave it out, or give the agent user: {{issuer}}")
    if not jwts.is_from(token, agent.user.issuer):
        raise _refusal(f"Pillion-User-Token must be a JWT from the issuer {agent.user.issuer}, addressed to Pillion")
    try:
        _, claims = jwts.valid(token)
    except Refusal as invalid:
        raise _refusal(f"Pillion-User-Token was not accepted. {invalid.detail.rstrip('.')}") from None
    if not is_an_id(subject := str(claims["sub"])):
        raise _refusal(f"The subject of Pillion-User-Token must have 1 to {MAX_ID} printable characters")
    return EndUser(subject, claims, token)


def _refusal(detail: str) -> Refusal:
    return Refusal(Code.BAD_REQUEST, f"{detail}.")
