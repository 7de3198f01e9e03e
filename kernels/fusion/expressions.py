"""NumPy's operators in C. A primitive that is a library function adds its own expression.

Every value is a double, and a bool is 0 or 1, because that lets a loop vectorise.
"""

_TESTS = {
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "isnan": "{0} != {0}",
    "isinf": "fabs({0}) > 1.7976931348623157e308",
    "isfinite": "fabs({0}) <= 1.7976931348623157e308",
    **dict.fromkeys(("logical_and", "bitwise_and"), "{0} * {1} != 0"),
    **dict.fromkeys(("logical_or", "bitwise_or"), "{0} + {1} != 0"),
    **dict.fromkeys(("logical_not", "invert"), "{0} == 0"),
}

BOOLEAN = frozenset(_TESTS)
EXPRESSIONS = {
    "same": "{0}",
    "single": "(float){0}",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "absolute": "fabs({0})",
    "sqrt": "sqrt({0})",
    "copysign": "copysign({0}, {1})",
    "where": "{0} != 0 ? {1} : {2}",
    "maximum": "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    "minimum": "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    "fmax": "({0} > {1}) | ({1} != {1}) ? {0} : {1}",
    "hypot": "hypot({0}, {1})",
    **{name: f"{test} ? 1.0 : 0.0" for name, test in _TESTS.items()},
}
