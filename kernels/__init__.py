"""The mathematics: formulas, their derivatives, number formats and error budgets."""
