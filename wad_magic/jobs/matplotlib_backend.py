"""The matplotlib back end of a Python job, in which `plt.show()` sends plots to the agent."""

from matplotlib.backends.backend_agg import FigureCanvasAgg as FigureCanvas

from wad_magic.jobs import worker

__all__ = ["FigureCanvas", "show"]


def show(*_: object, **__: object) -> None:
    """Send the open figures. matplotlib calls this by name."""
    for active_worker in worker.active_workers:
        active_worker.send_figures()
