"""Checks for the authors of operators."""

from ndbridge._operators.checks import Check, Report, check_operator

__all__ = ["Check", "Report", "check_operator"]
