"""What Kiro says about a model."""

from .scenario import Scenario

DEFAULT_MODEL = "auto"
RATE_MULTIPLIERS = {"opus": 2.2, "sonnet": 1.3, "haiku": 0.4}


def is_available(model: str, scenario: Scenario) -> bool:
    return not scenario.models or model in (*scenario.models, DEFAULT_MODEL)


def description(model: str) -> str:
    if model == DEFAULT_MODEL:
        return "Models chosen by task for optimal usage and consistent quality"
    return f"{model} model"


def rate_multiplier(model: str) -> float:
    return next((rate for family, rate in RATE_MULTIPLIERS.items() if family in model), 1.0)


def effort_levels(model: str) -> list[str]:
    # The real levels vary by model; all or none is enough to exercise a client.
    return [] if model == DEFAULT_MODEL or "haiku" in model else ["low", "medium", "high", "xhigh", "max"]
