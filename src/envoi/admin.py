"""The types of the results that `envoi.Admin` returns."""

from ._admin.results import Child, Erasure, Moment, Stats, Story, TaskSummary, Wait, Webhook

__all__ = ["Child", "Erasure", "Moment", "Stats", "Story", "TaskSummary", "Wait", "Webhook"]
