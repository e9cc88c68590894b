"""The delegation lab's page and its JSON export."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from remit_console.dependencies import RequestContextDep
from remit_console.lab.experiments import EXPERIMENTS
from remit_console.lab.scenarios import (
    CONTROLS,
    CREDENTIAL_MODEL_DESCRIPTIONS,
    CREDENTIAL_MODELS,
    SCENARIOS,
    LabSelection,
)
from remit_console.lab.simulation import simulate_scenario

router = APIRouter()


@router.get("/lab")
async def show_lab(
    context: RequestContextDep, choice: Annotated[LabSelection, Query()]
) -> Response:
    """Run the selected simulation and show its result."""
    return context.render_page(
        "lab",
        simulation=simulate_scenario(choice),
        choice=choice,
        scenarios=SCENARIOS,
        models=CREDENTIAL_MODELS,
        model_description=CREDENTIAL_MODEL_DESCRIPTIONS[choice.model],
        controls=CONTROLS,
        experiments=EXPERIMENTS,
    )


@router.get("/lab/export")
async def export_simulation(
    context: RequestContextDep, choice: Annotated[LabSelection, Query()]
) -> Response:
    """Return the simulation's result as a JSON attachment. `context` enforces the sign-in."""
    return JSONResponse(
        simulate_scenario(choice),
        headers={"Content-Disposition": 'attachment; filename="lab-run.json"'},
    )
