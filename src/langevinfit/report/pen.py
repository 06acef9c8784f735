"""The colours, legend, labels and limits of a figure, so that several fits can share its axes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

from langevinfit.data.reading.tables.names import spelled
from langevinfit.errors import InputError
from langevinfit.report.axes import Axes, axes, finish
from langevinfit.results.result import Result
from langevinfit.results.si import unit_of

Color = str | tuple[float, float, float] | tuple[float, float, float, float]
Limits = tuple[float | None, float | None]  # an end that is None follows the data
Series = str | int  # what sets one curve of a fit apart from its others; a number is not listed

# For the series of a fit that has one colour.
_DASHES: tuple[Any, ...] = (
    "-",
    "--",
    ":",
    "-.",
    (0, (8, 2)),
    (0, (5, 1, 1, 1, 1, 1)),
    (0, (1, 3)),
    (0, (4, 5)),
)
_MARKERS = "osD^v<>p"
_OPACITIES = (0.95, 0.3, 0.6, 0.15)
_GREY, _MOST_COLORS = "0.45", 20


class Quantity(NamedTuple):
    """What an axis shows, in length^lengths / time^times."""

    name: str
    lengths: int = 0
    times: int = 0
    written: bool = True  # False if the unit follows from the tracks', but cannot be named
    numerator: str = "1"  # of a unit that has no length


class _Mark(NamedTuple):
    artist: Any
    series: Series
    key: str
    listed: bool
    fades: bool


@dataclass
class _Layer:
    """What one call drew. It holds no fit, so a figure keeps none alive."""

    source: object  # the same for each layer of one fit
    units: tuple[str | None, str | None]  # of length and of time
    quantities: tuple[Quantity, Quantity]
    color: Color
    label: str | None
    remark: str
    one_color: bool
    note: str = ""
    limits: tuple[Limits, Limits] = ((None, None), (None, None))
    marks: list[_Mark] = field(default_factory=list)
    lent: list[Color] = field(default_factory=list)  # to its series, until another fit comes


class Pen:
    """Draws one fit on axes that may hold others. Make it once nothing else can fail.

    A fit that is alone has a colour for each series. Beside another, or with `color`, it has one
    colour, and its series differ in their dashes or markers.

    fit: the fit that is drawn, or None if the figure has no units.
    ax, color, label: as the user gave them.
    across, up: what the axes show. A string is a quantity without a unit.
    dataset: the one that is drawn, if any, which `views.in_dataset` has checked.
    remark: anything else that sets this drawing apart from others of the same fit.

        pen = Pen(fit, ax, Quantity("Lag", 0, -1), "Correlation", color, label, dataset)
        pen.curve(lags, model, (low, high), key="fit")
        pen.points(lags, data, error, key="data")
        return pen.finish(ylim=(0, None))
    """

    def __init__(
        self,
        fit: Result | None,
        ax: Axes | None,
        across: Quantity | str,
        up: Quantity | str,
        color: Color | None = None,
        label: str | None = None,
        dataset: int | None = None,
        remark: str = "",
    ) -> None:
        check_style(color, label)
        outline = fit.data.source.outline if fit else None
        units = (outline.length_unit, outline.time_unit) if outline else (None, None)
        x, y = (Quantity(own) if isinstance(own, str) else own for own in (across, up))
        self.ax = axes(ax)
        present = set(self.ax.get_children())  # axes that were cleared start afresh
        self._earlier: list[_Layer] = [
            layer
            for layer in vars(self.ax).get("_langevinfit", ())
            if any(part in present for mark in layer.marks for part in _parts(mark.artist))
        ]
        for layer in self._earlier:
            _check_shared(layer, units, (x, y))
        self.color = self._unused_color() if color is None else color
        chosen = "" if dataset is None else f"dataset {int(dataset)}"
        remark = ", ".join(filter(None, (chosen, remark)))
        source = fit.cached(_identity) if fit else object()
        self._layer = _Layer(source, units, (x, y), self.color, label, remark, color is not None)

    @property
    def earlier(self) -> list[Any]:
        """The artists of the other fits on these axes."""
        return [mark.artist for layer in self._earlier for mark in layer.marks]

    def add(
        self,
        artist: Any,
        series: Series = "",
        key: str = "",
        listed: bool = True,
        fades: bool = False,
    ) -> None:
        """Take on an artist that was drawn on `ax` in `color`.

        series: such as "x" or "state 0". The legend has it after the fit's label.
        key: what such a mark means in any fit, such as "data". The legend has it once.
        listed: whether it can stand for its series in the legend, which a band cannot.
        fades: whether series of one colour differ in opacity, as ragged lines show no dashes.
        """
        self._layer.marks.append(_Mark(artist, series, key, listed, fades))

    def curve(
        self,
        x: Any,
        y: Any,
        band: tuple[Any, Any] | None = None,
        series: Series = "",
        key: str = "",
        **style: Any,
    ) -> None:
        """A line in this style, with any band from its low to its high end."""
        self.add(self.ax.plot(x, y, color=self.color, **style)[0], series, key)
        if band is not None:
            self.band(x, *band, series)

    def band(self, x: Any, low: Any, high: Any, series: Series = "", alpha: float = 0.25) -> None:
        """The area between two curves."""
        area = self.ax.fill_between(x, low, high, color=self.color, alpha=alpha, lw=0)
        self.add(area, series, listed=False)

    def points(
        self, x: Any, y: Any, error: Any, series: Series = "", key: str = "", **style: Any
    ) -> None:
        """Points with bars of this half length."""
        usual: dict[str, Any] = {"fmt": "o", "ms": 3, "lw": 0.8, "color": self.color}
        self.add(self.ax.errorbar(x, y, error, **(usual | style)), series, key)

    def finish(
        self, xlim: Limits = (None, None), ylim: Limits = (None, None), note: str = ""
    ) -> Axes:
        """Colour, label and scale the axes for all their fits. The title has any `note`."""
        self._layer.limits, self._layer.note = (xlim, ylim), note
        layers = vars(self.ax)["_langevinfit"] = [*self._earlier, self._layer]
        for layer in layers:
            if layer is self._layer or not layer.one_color:
                layer.one_color |= len(layers) > 1
                self._paint(layer)
        _set_limits(self.ax, layers)
        names = _names(layers)
        if title := _title(layers, names):
            self.ax.set_title(title, loc="right", fontsize="small", parse_math=False, usetex=False)
        elif self._earlier and self.ax.get_title("right") == _title(
            self._earlier, _names(self._earlier)
        ):
            self.ax.set_title("", loc="right")
        finish(self.ax, _axis_label(layers, 0), _axis_label(layers, 1))
        _set_legend(self.ax, layers, names)
        return self.ax

    def _unused_color(self) -> Color:
        """The next that no other fit has, and so the same for the second fit in every figure."""
        from matplotlib.colors import same_color

        cycled = (_next_color(self.ax) for _ in range(_MOST_COLORS))
        for color in chain(*(layer.lent for layer in self._earlier), cycled):
            if not any(same_color(color, layer.color) for layer in self._earlier):
                break
        return color

    def _paint(self, layer: _Layer) -> None:
        series = [*dict.fromkeys(mark.series for mark in layer.marks)]
        colors = dict.fromkeys(series, layer.color)
        if not layer.one_color and (named := [own for own in series if own != ""]):
            layer.lent = [_next_color(self.ax) for _ in named[1:]]
            colors |= dict(zip(["", *named[1:]], ["k", *layer.lent], strict=True))
        for mark in layer.marks:
            for part in _parts(mark.artist):
                part.set_color(colors[mark.series])
            if layer.one_color and mark.series != "":
                _set_apart(mark, series.index(mark.series))


def _next_color(ax: Axes) -> Any:
    """From the axes' own cycle, which Matplotlib gives away only with a line."""
    (probe,) = ax.plot([], [])
    probe.remove()
    return probe.get_color()


def _identity(fit: Result) -> object:
    return object()


def check_style(color: Any, label: Any) -> None:
    """Refuse a colour or a label that a user gave, if it is none."""
    from matplotlib.colors import is_color_like

    if color is not None and not is_color_like(color):
        raise InputError(
            f"color must be one of Matplotlib's colours, not {color!r}. Give a name such as 'red' "
            "or 'C1', a code such as '#1f77b4', or red, green and blue from 0 to 1."
        )
    if label is not None and not isinstance(label, str):
        raise InputError(f"label must be text, not {label!r}. Put it in quotes.")


def _check_shared(
    layer: _Layer, units: tuple[str | None, str | None], quantities: tuple[Quantity, Quantity]
) -> None:
    """Refuse what the axes of this layer would mislabel."""
    for old, new in zip(layer.quantities, quantities, strict=True):
        powers, has_unit = (new.lengths, new.times), new.written and (new.lengths or new.times)
        if old[1:] != new[1:] or (old.name != new.name and not has_unit):
            raise InputError(
                f"These axes show {old.name!r}, and cannot also show {new.name!r}, whose unit is "
                "of another kind. Draw it on other axes."
            )
        for power, theirs, own in zip(powers, layer.units, units, strict=True):
            if power and theirs and own and spelled(theirs) != spelled(own):
                raise InputError(
                    f"These axes hold a fit in {theirs}, and this one is in {own}. Fit both in "
                    "one unit, or draw it on other axes."
                )


def _parts(artist: Any) -> list[Any]:
    """Points with bars are a container of several artists."""
    from matplotlib.container import Container

    return artist.get_children() if isinstance(artist, Container) else [artist]


def _set_apart(mark: _Mark, k: int) -> None:
    """Give a line the look of the kth series of one colour."""
    from matplotlib.lines import Line2D

    if not isinstance(line := _parts(mark.artist)[0], Line2D):
        return
    if mark.fades:
        line.set_alpha(_OPACITIES[k % len(_OPACITIES)])
    elif line.get_marker() != "None":
        line.set_marker(_MARKERS[k % len(_MARKERS)])
    else:
        line.set_linestyle(_DASHES[k % len(_DASHES)])


def _set_limits(ax: Axes, layers: list[_Layer]) -> None:
    """An end is fixed only where every layer fixes it, and then at the widest."""
    for i in range(2):
        lows, highs = zip(*(layer.limits[i] for layer in layers), strict=True)
        if any(end is not None for end in lows + highs):
            ax.autoscale(axis="y" if i else "x")
            ends = None if None in lows else min(lows), None if None in highs else max(highs)
            (ax.set_ylim if i else ax.set_xlim)(*ends)


def _axis_label(layers: list[_Layer], i: int) -> str:
    """It names a unit only if every layer is known to be in it."""
    name = ", ".join(dict.fromkeys(layer.quantities[i].name for layer in layers))
    _, lengths, times, written, numerator = layers[0].quantities[i]
    units = [unit_of(*layer.units, lengths, times, numerator) for layer in layers]
    return f"{name} ({units[0]})" if written and all(units) else name


def _names(layers: list[_Layer]) -> list[str]:
    """Each layer's label, or else whatever tells it from the others."""
    sources = [*dict.fromkeys(layer.source for layer in layers)]
    rows = [
        [f"fit {sources.index(own.source) + 1}", *(q.name for q in own.quantities), own.remark]
        for own in layers
    ]
    differ = [i for i, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1]
    found = [", ".join(row[i] for i in differ if row[i]) for row in rows]
    found = [name or "all data" * bool(differ) for name in found]
    return [n if own.label is None else own.label for own, n in zip(layers, found, strict=True)]


def _title(layers: list[_Layer], names: list[str]) -> str:
    """The remarks that the legend lacks, and the notes. Each names its layer if it must."""
    shared = len({layer.remark for layer in layers}) == 1
    lines = [layers[0].remark] * shared
    for layer, name in zip(layers, names, strict=True):
        own = [layer.remark * (not shared and layer.label is not None), layer.note]
        whose = f"{name}: " * bool(name and len(layers) > 1)
        lines += [whose + text for text in own if text]
    return "\n".join(dict.fromkeys(filter(None, lines)))


def _entries(layers: list[_Layer], names: list[str]) -> Iterator[tuple[str, Any]]:
    """The legend's texts with their handles: each fit's series, and then the keys to the marks."""
    keys: dict[str, dict[int, Any]] = {}
    for k, (layer, name) in enumerate(zip(layers, names, strict=True)):
        firsts: dict[str, Any] = {}
        for mark in layer.marks:
            if mark.listed:
                firsts.setdefault(mark.series if isinstance(mark.series, str) else "", mark.artist)
            if mark.key:
                keys.setdefault(mark.key, {}).setdefault(k, mark.artist)
        for series, artist in firsts.items():
            if text := ": ".join(filter(None, (name, series))):
                yield text, artist
    for key, artists in keys.items():
        if len(artists) == len(layers) and any(names):
            yield key, _in_grey(artists[0])
        else:
            for k, artist in artists.items():
                yield ": ".join(filter(None, (names[k], key))), artist


def _in_grey(artist: Any) -> Any:
    from matplotlib.lines import Line2D
    from matplotlib.patches import Patch

    if not isinstance(first := _parts(artist)[0], Line2D):
        return Patch(color=_GREY, alpha=first.get_alpha(), lw=0)
    copy = Line2D([], [])
    copy.update_from(first)
    copy.set_color(_GREY)
    return copy


def _set_legend(ax: Axes, layers: list[_Layer], names: list[str]) -> None:
    """List the layers as plain text, and after them whatever the user has labelled."""
    from matplotlib.legend_handler import HandlerTuple

    ours = [mark.artist for layer in layers for mark in layer.marks]
    for artist in ours:
        artist.set_label("_nolegend_")
    theirs, their_texts = ax.get_legend_handles_labels()
    handles: dict[str, list[Any]] = {}
    for text, handle in _entries(layers, names):
        handles.setdefault(text, []).append(handle)
    for text, (first, *_) in reversed(handles.items()):  # as a later `ax.legend()` must have it
        first.set_label("\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$"))
    if not handles and not theirs:
        return
    legend = ax.legend(
        [*(own[0] if len(own) == 1 else tuple(own) for own in handles.values()), *theirs],
        [" "] * len(handles) + their_texts,  # Matplotlib may drop a text that begins with _
        handler_map={tuple: HandlerTuple(ndivide=None)},
        edgecolor="none",
        framealpha=0.6,
        fontsize="small" if len(layers) > 1 else None,
    )
    for shown, text in zip(legend.get_texts(), handles, strict=False):
        shown.set(text=text, parse_math=False, usetex=False)
