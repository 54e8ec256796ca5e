"""A LangGraph checkpointer. It needs the extra: pip install 'stepkeep[langgraph]'."""

from stepkeep.langgraph._saver import StepkeepSaver

__all__ = ["StepkeepSaver"]
