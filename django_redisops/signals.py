"""Signals for monitoring. They are sent robustly: a failing receiver is logged and breaks nothing."""

from django.dispatch import Signal

outage_started = Signal()  # reason
outage_ended = Signal()  # duration
rate_limited = Signal()  # request (None outside HTTP), decision
session_conflict = Signal()  # request
dead_letter = Signal()  # queue, id, error
