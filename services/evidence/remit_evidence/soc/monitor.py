"""Raises alerts for actions whose outcome stays unknown, or whose evidence lacks a step."""

from remit_evidence.merkle_log import LogWriter
from remit_evidence.repository.soc import (
    ALERT_RULE_NAMES,
    claim_due_alerts,
    list_tenants_with_pending_alerts,
)
from remit_evidence.soc.detector import AnomalyDetector
from remit_evidence.soc.rules import SocSignal, get_rule_config
from remit_runtime.auth.keyring import Keyring
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower
from remit_runtime.db.engine import Database
from remit_runtime.db.transactions import TransactionManager
from remit_runtime.db.unit_of_work import UnitOfWork


class ActionMonitor:
    """Polls the index for the conditions that no event reports."""

    def __init__(
        self,
        database: Database,
        transactions: TransactionManager,
        control: ControlStateFollower,
        keyring: Keyring,
        clock: Clock,
    ) -> None:
        self._database = database
        self._transactions = transactions
        self._control = control
        self._keyring = keyring
        self._clock = clock

    async def detect_stuck_actions(self) -> None:
        """Raise the alerts that are due. Each is raised once for each action."""
        async with self._database.connect() as connection:
            tenants = await list_tenants_with_pending_alerts(connection)
        for tenant in tenants:
            control_versions = await self._control.wait_for_barrier()
            async with self._transactions.begin_fenced(control_versions) as unit_of_work:
                await self._raise_alerts(unit_of_work, tenant)

    async def _raise_alerts(self, unit_of_work: UnitOfWork, tenant: str) -> None:
        state = self._control.state
        log_writer = await LogWriter.lock_logs(unit_of_work, self._keyring.key, [tenant])
        detector = AnomalyDetector(unit_of_work, log_writer, state, self._clock)
        for rule_name in ALERT_RULE_NAMES:
            timeout = get_rule_config(state, tenant, rule_name).window
            changed_before = self._clock() - timeout
            for action in await claim_due_alerts(unit_of_work, tenant, rule_name, changed_before):
                # Stuck actions are counted for each system, and gaps for the whole tenant.
                system = action.system if rule_name == "stuck_unknown" else None
                detector.add_signal(SocSignal(tenant, rule_name, system or "", action_id=action.id))
        await detector.evaluate_rules()
        await log_writer.save_logs()
