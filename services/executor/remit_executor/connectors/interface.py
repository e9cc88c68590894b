"""The interface that each kind of connector implements."""

from abc import ABC, abstractmethod
from typing import ClassVar

from remit_contracts.error_codes import Reason
from remit_contracts.systems import System
from remit_executor.attempts import AttemptResult


class Connector[Response](ABC):
    """How attempts are delivered to one kind of system, and what its responses prove.

    If it `requires_redemption`, the gate publishes a command, and the attempt starts when a
    worker redeems that. Otherwise the executor sends the call itself, with `CallSender`.
    """

    requires_redemption: ClassVar[bool] = False

    def find_configuration_error(self, system: System) -> Reason | None:
        """Return why no attempt can be delivered to `system`, or None if one can."""
        return None

    @abstractmethod
    def parse_response(self, response: Response) -> AttemptResult:
        """Return what `response` proves about its attempt. If that is unclear, it is `unknown`."""
