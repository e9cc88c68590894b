"""The page on which a person clears the labels of their gateway conversations."""

from fastapi import APIRouter, Response

from remit_console.dependencies import RequestContextDep

router = APIRouter()


@router.get("/conversation")
async def show_conversation_form(context: RequestContextDep, cleared: bool = False) -> Response:
    """Explain what a new conversation clears. With `cleared`, confirm that it has begun."""
    return context.render_page("conversation", is_cleared=cleared)


@router.post("/conversation")
async def start_conversation(context: RequestContextDep) -> Response:
    """Clear the labels of the signed-in person."""
    await context.person.start_conversation()
    return context.redirect_to("conversation", cleared="true")
