"""Agents of Pydantic AI and the OpenAI Agents SDK with scripted models.

A script is a list of `(tool name, arguments)` calls, which the model makes at once. Its final
answer is what the tools returned. As a program, this resumes the run that a file holds.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import remit


class PydanticAiRun:
    """A run of Pydantic AI. `state` is the JSON data with which another process resumes it."""

    def __init__(self, agent, mandate, functions=()):
        self._arguments = {"agent": agent, "mandate": mandate, "functions": functions}

    async def _run(self, script, **options):
        import pydantic_ai
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
        from pydantic_ai.models.function import FunctionModel
        from pydantic_core import to_jsonable_python

        from remit.pydantic_ai import async_tools, tools

        def respond(messages, info):
            if script and len(messages) == 1:
                self.tool_names = [tool.name for tool in info.function_tools]
                calls = [ToolCallPart(*call, f"call-{index}") for index, call in enumerate(script)]
                return ModelResponse(calls)
            parts = [part for message in messages[2:] for part in message.parts]
            parts.sort(key=lambda part: part.tool_call_id)
            return ModelResponse([TextPart(json.dumps([part.content for part in parts]))])

        if isinstance(self._arguments["agent"], remit.AsyncAgent):
            remit_tools = await async_tools(**self._arguments)
        else:
            remit_tools = tools(**self._arguments)
        output_type = [str, pydantic_ai.DeferredToolRequests]
        agent = pydantic_ai.Agent(
            FunctionModel(respond), tools=remit_tools, output_type=output_type
        )
        result = await agent.run(**options)
        if isinstance(result.output, str):
            return json.loads(result.output)
        assert result.output.approvals == []
        self.state = to_jsonable_python(
            {"history": result.all_messages(), "requests": result.output}
        )
        return None

    async def start(self, script):
        """Return the tools' results, or None if the run has to wait."""
        return await self._run(script, user_prompt="Go.")

    async def resume(self, state):
        """Return the tools' results, or None if the run still has to wait."""
        from pydantic import TypeAdapter
        from pydantic_ai import DeferredToolRequests, ModelMessagesTypeAdapter

        from remit.pydantic_ai import async_fetch_results, fetch_results

        requests = TypeAdapter(DeferredToolRequests).validate_python(state["requests"])
        if isinstance(self._arguments["agent"], remit.AsyncAgent):
            results = await async_fetch_results(requests=requests, **self._arguments)
        else:
            results = fetch_results(requests=requests, **self._arguments)
        if requests.remaining(results):
            return None
        history = ModelMessagesTypeAdapter.validate_python(state["history"])
        return await self._run([], message_history=history, deferred_tool_results=results)


class OpenAiAgentsRun:
    """The same for the OpenAI Agents SDK."""

    def __init__(self, agent, mandate, functions=()):
        self._arguments = {"agent": agent, "mandate": mandate, "functions": functions}

    async def _create_agent(self, *model_steps):
        import agents
        from agents.testing import ScriptedModel, assistant_message

        from remit.openai_agents import async_tools, tools

        agents.set_tracing_disabled(True)
        if isinstance(self._arguments["agent"], remit.AsyncAgent):
            remit_tools = await async_tools(**self._arguments)
        else:
            remit_tools = tools(**self._arguments)
        self.tool_names = [tool.name for tool in remit_tools]
        model = ScriptedModel([*model_steps, [assistant_message("Finished.")]])
        return agents.Agent(name="clerk", model=model, tools=remit_tools)

    async def _run(self, agent, run_input):
        import agents

        result = await agents.Runner.run(agent, run_input)
        if result.interruptions:
            self.state = result.to_state().to_json()
            return None
        outputs = [item for item in result.to_input_list() if "output" in item]
        return [item["output"] for item in sorted(outputs, key=lambda item: item["call_id"])]

    async def start(self, script):
        """Return the tools' results, or None if the run has to wait."""
        from agents.testing import function_call

        calls = [function_call(*call, call_id=f"call-{index}") for index, call in enumerate(script)]
        return await self._run(await self._create_agent(calls), "Go.")

    async def resume(self, state, *, approve=False):
        """Return the tools' results, or None. With `approve`, use the framework's own approval."""
        from agents import RunState

        from remit.openai_agents import release_finished_calls

        agent = await self._create_agent()
        run_state = await RunState.from_json(agent, state)
        for interruption in run_state.get_interruptions() if approve else ():
            run_state.approve(interruption, always_approve=True)
        if not approve:
            await release_finished_calls(run_state)
        return await self._run(agent, run_state)


if __name__ == "__main__":
    class_name, state_file = sys.argv[1:]
    run = globals()[class_name](remit.Agent.from_env(), os.environ["REMIT_MANDATE"])
    print(json.dumps(asyncio.run(run.resume(json.loads(Path(state_file).read_text())))))
