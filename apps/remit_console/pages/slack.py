"""The page on which a person links and unlinks their Slack account."""

from fastapi import APIRouter, Response

from remit_console.dependencies import RequestContextDep
from remit_console.forms import FormText

router = APIRouter()


@router.get("/slack")
async def show_slack_link(context: RequestContextDep) -> Response:
    """Show the person's Slack account, or the next step of linking one."""
    return context.render_page("slack", status=await context.person.get_slack_link())


@router.post("/slack/start")
async def start_slack_link(context: RequestContextDep) -> Response:
    """Get the code that the person sends from Slack."""
    await context.person.start_slack_link()
    return context.redirect_to("slack")


@router.post("/slack/confirm")
async def confirm_slack_link(context: RequestContextDep, confirmation_code: FormText) -> Response:
    """Link the Slack account that was shown `confirmation_code`."""
    await context.person.confirm_slack_link(confirmation_code.strip())
    return context.redirect_to("slack")


@router.post("/slack/remove")
async def remove_slack_link(context: RequestContextDep) -> Response:
    """Unlink the person's Slack account, or cancel a link in progress."""
    await context.person.remove_slack_link()
    return context.redirect_to("slack")
