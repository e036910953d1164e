"""Losses in words."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from eigensieve.report.record import Report


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def loss_name(report: "Report") -> str:
    return "mean squared error" if report.metric == "mse" else "Brier score"


def describe_interval(report: "Report") -> str:
    return f"90% interval {number(report.expected_loss.low)} to {number(report.expected_loss.high)}"
