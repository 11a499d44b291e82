"""The one training loop. It knows a model only as a pytree, and its data only as a `Task`."""

from sonant.core import Ratio
from sonant.tasks import Batch, Task
from sonant.training.checkpoints import Checkpoint, Checkpoints
from sonant.training.cluster import join_cluster
from sonant.training.loop import Step, fit
from sonant.training.mesh import batch_sharding, make_mesh
from sonant.training.optimizer import OptimizerConfig

__all__ = [
    "Batch",
    "Checkpoint",
    "Checkpoints",
    "OptimizerConfig",
    "Ratio",
    "Step",
    "Task",
    "batch_sharding",
    "fit",
    "join_cluster",
    "make_mesh",
]
