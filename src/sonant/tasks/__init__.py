"""What can be trained: each task turns a corpus into batches, and a batch into loss terms."""

from sonant.tasks.protocol import Batch, Task

__all__ = ["Batch", "Task"]
