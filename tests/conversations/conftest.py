import pytest

from tests.support.mailbox import Mailbox


@pytest.fixture(autouse=True)
def asserting_agent(sidecar):
    sidecar.let_bot_assert()


@pytest.fixture
def mail(sidecar, shop):
    return Mailbox(sidecar, shop)
