"""The two engines that users create, one for each kind of dynamics."""

from langevinfit.fit import Fit
from langevinfit.fitting.engine import Engine


class OverdampedLangevinInference(Engine[Fit]):
    """Fits the overdamped Langevin equation dx = F(x) dt + sqrt(2 D) dW to measured tracks.

    In the units of the tracks, F is in length / time and D in length^2 / time.

    tracks: the recording, as `Tracks`, or as `Files` that are still to be read.
    max_memory_gb: bounds the working arrays, in gigabytes, beyond a few copies of the tracks.
    threads: how many work on each pass. By default every core up to 8, or 1 on a worker.
    executor: one of concurrent.futures, or a Dask client, whose workers read and keep `Files`.
    hidden: the names of coordinates that were not measured. The force is then a list of formulas:
        one for each measured axis, and then the rate of change of each of these.

    The engine keeps all but the executor as attributes. Its attribute `fit` is the latest `Fit`, or
    None before `infer_force` is called. Each later step goes on from that fit.

    >>> tracks = lf.read_tracks("examples/double_well.csv")
    >>> fit = lf.OverdampedLangevinInference(tracks).infer_force(lf.monomials(3))
    >>> list(fit.params)
    ['1', 'x', 'x^2', 'x^3']
    """

    _inertia, _kind = False, Fit


class UnderdampedLangevinInference(Engine[Fit]):
    """Fits dx = v dt, dv = F(x, v) dt + sqrt(2 D) dW to measured tracks, from positions alone.

    In the units of the tracks, F is in length / time^2 and D in length^2 / time^3. Friction is part
    of F, so a model needs terms in v to have any.

    tracks: the recording, as `Tracks`, or as `Files` that are still to be read.
    max_memory_gb: bounds the working arrays, in gigabytes, beyond a few copies of the tracks.
    threads: how many work on each pass. By default every core up to 8, or 1 on a worker.
    executor: one of concurrent.futures, or a Dask client, whose workers read and keep `Files`.
    hidden: the names of coordinates that were not measured. The force is then a list of formulas:
        one for each measured axis, and then the rate of change of each of these.

    The engine keeps all but the executor as attributes. Its attribute `fit` is the latest `Fit`, or
    None before `infer_force` is called. Each later step goes on from that fit.

    >>> tracks = lf.simulate("-x - v", dt=0.1, n_frames=1000, seed=0)
    >>> fit = lf.UnderdampedLangevinInference(tracks).infer_force("-k*x - gamma*v")
    >>> list(fit.params)
    ['k', 'gamma']
    """

    _inertia, _kind = True, Fit
