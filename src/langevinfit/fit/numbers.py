"""A number with its error, as text."""

from math import floor, isfinite, log10


def with_error(value: float, error: float) -> str:
    """Both numbers rounded to the error's second digit: "(1.234 ± 0.056)e-09"."""
    if not (error > 0 and isfinite(error) and isfinite(value)):
        return f"{value:.6g}"
    power = floor(log10(max(abs(value), error)))
    power = 0 if -3 <= power < 5 and error < 100 else power
    decimals = max(power - floor(log10(error)) + 1, 0)
    numbers = (f"{number / 10.0**power:.{decimals}f}" for number in (value, error))
    return f"({' ± '.join(numbers)})" + (f"e{power:+03d}" if power else "")
