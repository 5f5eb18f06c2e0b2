"""The scenarios that every backend must pass. Subclass `BackendSuite` in a pytest file, and give it `connect`."""

from fanline.testing.suite.broker import BrokerScenarios
from fanline.testing.suite.storage import BlobScenarios, TableScenarios
from fanline.testing.suite.subscriptions import SubscriptionScenarios


class BackendSuite(BrokerScenarios, SubscriptionScenarios, TableScenarios, BlobScenarios):
    """The tests that every backend must pass. You need it only if you write a backend.

    Subclass it in a pytest file, under a name that begins with `Test`. Give the subclass one method, `async def
    connect(self, subscriptions)`, which returns an empty store.
    """
