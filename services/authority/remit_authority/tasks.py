"""Opens tasks by issuing their root mandates."""

from remit_authority.mandate_issuer import MandateIssuer
from remit_contracts.api_schemas import OpenDirectTaskRequest, OpenTaskRequest, TokenResponse
from remit_contracts.error_codes import ErrorCode, RefusalError
from remit_contracts.identity import GRANT_ISSUER, AuthenticatedSubject
from remit_contracts.keys import Jwk
from remit_contracts.mandates import Confirmation, Hop
from remit_contracts.types import PERSON, generate_id
from remit_rules.delegation import create_direct_mandate, create_root_mandate
from remit_runtime.clock import Clock
from remit_runtime.control.follower import ControlStateFollower


class TaskService:
    """Opens a task from a template for an agent, or for one action by a person."""

    def __init__(self, issuer: MandateIssuer, control: ControlStateFollower, clock: Clock) -> None:
        self._issuer = issuer
        self._control = control
        self._clock = clock

    def create_grant_subject(self, grant: str) -> AuthenticatedSubject:
        """Return the subject of a task that runs under the application grant `grant`."""
        return AuthenticatedSubject(issuer=GRANT_ISSUER, id=grant, at=self._clock())

    async def open_task(
        self,
        tenant: str,
        request: OpenTaskRequest,
        subject: AuthenticatedSubject,
        mandate_id: str,
        holder: Confirmation | None,
        *,
        is_session: bool = False,
    ) -> TokenResponse:
        """Issue a root mandate from a task template, on the authority of `subject`."""
        tenant_config = self._control.get_tenant_config(tenant)
        config = tenant_config.config
        state = self._control.state
        control_versions = state.versions
        current_time = self._clock()
        if not state.resolve_roles(tenant_config, subject, current_time).roles:
            raise RefusalError(
                ErrorCode.OUTSIDE_SUBJECT_ROLE, "the subject has no role in this tenant", "subject"
            )
        if request.template not in config.tasks:
            raise RefusalError(
                ErrorCode.NOT_FOUND, f"the task templates are: {', '.join(config.tasks)}"
            )
        hop = Hop(mandate=mandate_id, agent=request.agent, revocations=control_versions.revocations)
        task_id = generate_id()
        mandate = create_root_mandate(
            config, request.template, request.inputs, subject, task_id, hop, current_time
        )
        if is_session:
            mandate = mandate.model_copy(update={"session": True})
        return await self._issuer.issue_mandate(mandate, control_versions, holder, request.goal)

    async def open_direct_task(
        self, tenant: str, request: OpenDirectTaskRequest, subject: AuthenticatedSubject
    ) -> TokenResponse:
        """Issue a mandate for one action by `subject`, bound to the key in `request`."""
        config = self._control.get_tenant_config(tenant).config
        control_versions = self._control.state.versions
        hop = Hop(mandate=generate_id(), agent=PERSON, revocations=control_versions.revocations)
        task_id = generate_id()
        mandate = create_direct_mandate(
            config, request.tool, request.params, subject, task_id, hop, self._clock()
        )
        holder = Confirmation(jwk=Jwk.from_key_id(request.key))
        return await self._issuer.issue_mandate(mandate, control_versions, holder, request.goal)
