"""Every message of the API under one name."""

# ruff: noqa: F403
from stepkeep.v1.agent_pb2 import *
from stepkeep.v1.approval_pb2 import *
from stepkeep.v1.budget_pb2 import *
from stepkeep.v1.checkpoint_pb2 import *
from stepkeep.v1.child_pb2 import *
from stepkeep.v1.ledger_pb2 import *
from stepkeep.v1.memory_pb2 import *
from stepkeep.v1.operator_pb2 import *
from stepkeep.v1.plan_pb2 import *
from stepkeep.v1.reason_pb2 import *
from stepkeep.v1.replay_pb2 import *
from stepkeep.v1.restore_pb2 import *
from stepkeep.v1.rewind_pb2 import *
from stepkeep.v1.signal_pb2 import *
from stepkeep.v1.step_pb2 import *
from stepkeep.v1.value_pb2 import *
from stepkeep.v1.worker_pb2 import *
from stepkeep.v1.workflow_pb2 import *
