"""The kernel manager of a `JupyterServer`. Only the server's process imports this module."""

from jupyter_server.services.kernels.kernelmanager import ServerKernelManager

from tests.support.kernel_managers import ForkingMixin


class ForkingServerKernelManager(ForkingMixin, ServerKernelManager):
    """Forks the kernels of a Jupyter server."""
