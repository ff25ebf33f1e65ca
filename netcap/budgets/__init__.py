"""Budgets, baselines and verdicts. Whatever cannot be checked is an error, never a pass."""
