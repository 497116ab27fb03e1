"""Evaluation against ground truth: metrics, confidence intervals, paired comparisons and reports."""

from surgzoo.evaluation.array_metrics import Metrics, compute_metrics
from surgzoo.evaluation.evaluate import compare, evaluate
from surgzoo.evaluation.results import ComparisonResult, EvaluationResult, MetricsResult

__all__ = ["ComparisonResult", "EvaluationResult", "Metrics", "MetricsResult", "compare", "compute_metrics", "evaluate"]
