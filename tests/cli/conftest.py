import multiprocessing

import pytest


@pytest.fixture(autouse=True, scope="module")
def _workers_that_start_at_once():
    """The workers of `--each` are forked from one new process, so that only it does the imports.

    They are spawned as usual by the tests that run the command in a process of its own, and by
    those in other folders.
    """
    with pytest.MonkeyPatch.context() as patch:
        if "forkserver" in multiprocessing.get_all_start_methods():
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["langevinfit.engines", "langevinfit.cli.run", "pytest"])
            patch.setattr("langevinfit.cli.workers.get_context", lambda _: context)
        yield
