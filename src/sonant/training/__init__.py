"""The one training loop. It knows a model only as a pytree, and its data only as a `Task`."""

from sonant.core import Ratio
from sonant.tasks import Batch, Task
from sonant.training.loop import Step, fit
from sonant.training.optimizer import OptimizerConfig

__all__ = ["Batch", "OptimizerConfig", "Ratio", "Step", "Task", "fit"]
