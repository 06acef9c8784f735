"""A number with its error or its interval, as text. All its parts have the same decimal places."""

import re
from collections.abc import Sequence
from math import floor, inf, isfinite, log10

_SAME = 1e-6  # standard errors, within which the end of an interval is the value itself
_FAR = 1e6  # times the value or its error; in their decimal places such an end would be unreadable


def _exponent(number: float) -> int:
    return floor(log10(abs(number)))


def _last_digit(error: float, step: float) -> int:
    """The power of ten of the rounded error's second digit, or of one no larger than `step`."""
    own = int(f"{error:.1e}".partition("e")[2]) - 1
    return min(own, _exponent(step)) if 0 < step < inf else own


def _digits(value: float, error: float, last: int, others: Sequence[float] = ()) -> list[str]:
    """The value, the error and the others down to the place of 10^last, then their shared power."""
    value, error, *others = (round(float(own), -last) for own in (value, error, *others))
    power = _exponent(max(abs(value), error))
    power = 0 if -3 <= power < 5 and error < 100 else power
    places = max(power - last, 0)
    texts = [f"{own / 10.0**power:z.{places}f}" for own in (value, error, *others)]
    return [*texts, f"e{power:+03d}" if power else ""]


def _has_error(value: float, error: float) -> bool:
    return error > 0 and isfinite(error) and isfinite(value)


def with_error(value: float, error: float, step: float = inf) -> str:
    """A value and its error as text, such as "(1.234 ± 0.056)e-09".

    The error has two digits, or as many more as make the last one no larger than `step`.
    """
    if not _has_error(value, error):
        return f"{value:.6g}"
    return "({} ± {}){}".format(*_digits(value, error, _last_digit(error, step)))


def with_interval(value: float, error: float, low: float, high: float) -> tuple[str, str, str]:
    """A value with its error, and the two ends of its interval, as text.

    All get further digits if an end would read as the value. An end keeps two digits of its own if
    it would wrongly read as zero, or is of a far greater size than the value.
    """
    ends = float(low), float(high)
    if not _has_error(value, error):
        apart = [end for end in ends if end != value]
        enough = (n for n in range(6, 17) if all(f"{e:.{n}g}" != f"{value:.{n}g}" for e in apart))
        digits = next(enough, 17)
        return f"{value:.{digits}g}", f"{low:.{digits}g}", f"{high:.{digits}g}"
    last, apart = _last_digit(error, inf), [end for end in ends if abs(end - value) > _SAME * error]
    while any(round(end, -last) == round(float(value), -last) for end in apart):
        last -= 1
    middle, reach, *texts, power = _digits(value, error, last, ends)
    lower, upper = (
        text + power
        if abs(end) < _FAR * max(abs(value), error) and (float(text) or not end)
        else f"{end:.2g}"
        for end, text in zip(ends, texts, strict=True)
    )
    return f"({middle} ± {reach}){power}", lower, upper


def rounded(value: float, error: float, step: float) -> float:
    """The value that `with_error` shows."""
    if not error > 0:
        return float(value)
    return float(re.sub(r"[()]| ± [0-9.]+", "", with_error(value, error, step)))


def latex_number(text: str) -> str:
    text = text.replace("±", r"\pm")
    return re.sub(r"e([+-][0-9]+)", lambda e: rf" \times 10^{{{int(e[1])}}}", text)
