"""A number with its error, as text."""

import re
from math import floor, inf, isfinite, log10


def _last_digit(error: float, step: float) -> int:
    """The power of ten of the error's second digit, or of one that is no larger than `step`."""
    own = floor(log10(error)) - 1
    return min(own, floor(log10(step))) if 0 < step < inf else own


def with_error(value: float, error: float, step: float = inf) -> str:
    """A value and its error as text, such as "(1.234 ± 0.056)e-09"."""
    if not (error > 0 and isfinite(error) and isfinite(value)):
        return f"{value:.6g}"
    power = floor(log10(max(abs(value), error)))
    power = 0 if -3 <= power < 5 and error < 100 else power
    digits = (max(power - _last_digit(error, limit), 0) for limit in (step, inf))
    numbers = (f"{n / 10.0**power:.{k}f}" for n, k in zip((value, error), digits, strict=True))
    return f"({' ± '.join(numbers)})" + (f"e{power:+03d}" if power else "")


def rounded(value: float, error: float, step: float) -> float:
    """The value that `with_error` shows."""
    if not error > 0:
        return float(value)
    return float(re.sub(r"[()]| ± [0-9.]+", "", with_error(value, error, step)))


def latex_number(text: str) -> str:
    text = text.replace("±", r"\pm")
    return re.sub(r"e([+-][0-9]+)", lambda e: rf" \times 10^{{{int(e[1])}}}", text)
