"""The mathematics: formulas, their derivatives, dtypes and error budgets."""
