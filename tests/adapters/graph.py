"""A LangGraph agent with a scripted model.

Each run is a separate process, and the runs share a checkpoint file.
"""

import json
import os
import sys

from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, Send

import remit
import remit.langgraph


def build_graph(tools, script, checkpointer=None, batch_size=1):
    """Build a graph whose model makes the `(tool name, arguments)` calls in `script`, in order.

    With `batch_size`, it makes that many calls at once.
    """

    def call_model(state):
        call_count = sum(isinstance(message, ToolMessage) for message in state["messages"])
        calls = [
            {"name": name, "args": args, "id": f"call-{index}"}
            for index, (name, args) in enumerate(script)
            if call_count <= index < call_count + batch_size
        ]
        return {"messages": [AIMessage("", tool_calls=calls)]}

    def route_calls(state):
        return [Send("tools", [call]) for call in state["messages"][-1].tool_calls] or END

    graph = (
        StateGraph(MessagesState).add_node("model", call_model).add_node("tools", ToolNode(tools))
    )
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", route_calls)
    graph.add_edge("tools", "model")
    return graph.compile(checkpointer)


def build_resume_command(graph, config):
    """Return the command that resumes each of the graph's interrupts."""
    return Command(resume={interrupt.id: True for interrupt in graph.get_state(config).interrupts})


def list_tool_messages(state):
    """Return the messages that the tools returned to the model."""
    return [message for message in state["messages"] if isinstance(message, ToolMessage)]


def main():
    """Start or resume the graph, and print its tool results and interrupts as JSON."""
    step, script_json = sys.argv[1:]
    config = {"configurable": {"thread_id": "1"}}
    with SqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        tools = remit.langgraph.tools(remit.Agent.from_env(), os.environ["REMIT_MANDATE"])
        graph = build_graph(tools, json.loads(script_json), saver)
        graph_input = {"messages": [("user", "Refund me.")]}
        if step == "resume":
            graph_input = build_resume_command(graph, config)
        state = graph.invoke(graph_input, config)
    tool_results = [message.content for message in list_tool_messages(state)]
    interrupts = [interrupt.value for interrupt in state.get("__interrupt__", ())]
    print(json.dumps({"tool_results": tool_results, "interrupts": interrupts}))


if __name__ == "__main__":
    main()
