from tests.recipes import churn, customers, recipe  # noqa: F401
