"""What `envoi.Admin` returns."""

from ._admin.results import Child, Delivery, Erasure, Moment, Stats, Story, TaskSummary, Wait

__all__ = ["Child", "Delivery", "Erasure", "Moment", "Stats", "Story", "TaskSummary", "Wait"]
