"""What to write in place of the functions and words of R, patsy and formulaic."""

_ADVICE = {
    (
        "Treatment", "Sum", "Helmert", "Diff", "Poly", "relevel",
        "contr.treatment", "contr.sum", "contr.helmert", "contr.poly", "contr.SAS",
    ): 'Each level is compared with one reference level. Choose it as in C(g, ref="a").',
    ("i",): "For fixest's i(rel, treat, ref=-1), write treat:C(rel, ref=-1).",
    ("Q",): "Put an unusual name in `backticks`.",
    ("offset",): "An offset is a term of its own, before any bar: y ~ x + offset(log(exposure)).",
    ("cr", "cc", "rcs"): "Write s(x) or ns(x, df=5) for a curve, or s(t, period=24) for a cycle.",
    ("ti", "t2"): "For a smooth surface, write te(x, z).",
    ("ifelse", "where"): "A condition counts as 0 or 1, so write I((x > 0) * a + (x <= 0) * b).",
    ("power", "pow", "square"): "Write a power as I(x**2).",
    ("cut",): "Make bins with arithmetic, as in C(x // 10).",
    ("cbind",): (
        "Join several responses with +, as in y1 + y2 ~ x. For successes and failures, write "
        'I(s / (s + f)) ~ x with weights="s + f".'
    ),
    ("quarter", "week", "day"): 'For the period of a time, write such as trunc(t, "week").',
    ("interaction",): "Cross categories with a colon, as in a:b.",
    ("lag", "lead", "diff", "cumsum", "mean", "sd", "std", "rank"): (
        "A term sees one row at a time, but for center() and scale(). Add it as a column first."
    ),
}  # fmt: skip

ADVICE = {name: advice for names, advice in _ADVICE.items() for name in names}

RENAMED = {
    "ln": "log",
    "min": "minimum",
    "pmin": "minimum",
    "max": "maximum",
    "pmax": "maximum",
    "is.na": "is_null",
    "isnan": "is_null",
    "coalesce": "fill_null",
    "fillna": "fill_null",
    "factor": "C",
    "as.factor": "C",
    "polym": "poly",
    "standardize": "scale",
    "wday": "weekday",
    "dayofweek": "weekday",
}
