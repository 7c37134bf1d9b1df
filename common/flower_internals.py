"""Every use of Flower's private names. pyproject.toml pins the minor version that they hold for."""

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.supercore.task_identity import TaskIdentity


def pose_as_server(run_id: int) -> None:
    """Let this process write messages, as Flower's own runtime does for a ServerApp."""
    TaskIdentity.task_id = 1
    TaskIdentity.run_id = run_id
    TaskIdentity.node_id = SUPERLINK_NODE_ID


def identify(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id
